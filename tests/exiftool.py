"""ExifTool as another program would run it."""

import json
import shutil
import subprocess

import pytest

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
FACES = (
    "-XMP-mwg-rs:RegionInfo={AppliedToDimensions={W=8,H=8,Unit=pixel},RegionList=["
    "{Area={X=0.5,Y=0.4,W=0.2,H=0.3,Unit=normalized},Name=Jane Okafor,Type=Face},"
    "{Area={X=0.1,Y=0.1,W=0.1,H=0.1,Unit=normalized},Name=Centre,Type=Focus}]}"
)


def exiftool(*words):
    command = ["exiftool", "-q", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_tags(*words):
    exiftool("-overwrite_original", *words)


def tags(path):
    """All of its XMP, and any warning about that."""
    found = json.loads(exiftool("-json", "-struct", "-validate", "-warning", "-XMP:all", path))[0]
    return {
        name: value for name, value in found.items() if name not in ("SourceFile", "XMPToolkit")
    }


def packet(body="", text=None):
    """XMP with these properties, and any `text` as its description."""
    if text is not None:
        item = f'<rdf:li xml:lang="x-default">{text}</rdf:li>'
        body += f"<dc:description><rdf:Alt>{item}</rdf:Alt></dc:description>"
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">'
        f"{body}</rdf:Description></rdf:RDF></x:xmpmeta>"
    )
