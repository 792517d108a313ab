"""An XMP packet: a few of its properties are read or set, and all else stays as it is."""

import re
from pathlib import Path

from lxml import etree

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.user_text import MIB

MAX_BYTES = 16 * MIB
_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
}
_RDF = f"{{{_NAMESPACES['rdf']}}}"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_EMPTY = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}">
</rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Packet:
    def __init__(self, content: bytes, origin: object) -> None:
        """With no `content`, it is a new one. `origin` is for messages."""
        if len(content) > MAX_BYTES:
            raise DgcnError(f"The XMP of {origin} is larger than {MAX_BYTES // MIB} MiB.")
        if b"\0" not in content[:4]:  # Else it is UTF-16. Some writers pad with zero bytes.
            content = content.strip(b"\0 \t\r\n")
        try:
            root = etree.fromstring(content or _EMPTY, etree.XMLParser(resolve_entities=False))
        except etree.XMLSyntaxError as error:
            raise DgcnError(f"The XMP of {origin} is damaged: {error.msg:.200}.") from None
        self._tree, self._declares = root.getroottree(), content.startswith(b"<?xml")
        self._rdf: etree._Element = next(root.iter(f"{_RDF}RDF"), None)
        if self._tree.docinfo.doctype or self._rdf is None:
            raise DgcnError(f"The XMP of {origin} is not valid: it has a DOCTYPE, or no rdf:RDF.")

    @classmethod
    def read(cls, path: Path) -> "Packet":
        try:
            with path.open("rb") as file:
                return cls(file.read(MAX_BYTES + 1), path)
        except OSError as error:
            raise DgcnError(f"{path} cannot be read: {error.strerror}.") from None

    def _find(self, path: str) -> list[etree._Element | etree._ElementUnicodeResult]:
        """RDF may write the last name of a path as an element or as an attribute."""
        above, _, name = f"*/{path}".rpartition("/")
        return self._rdf.xpath(f"{above}/{name} | {above}/@{name}", namespaces=_NAMESPACES)

    def values(self, path: str) -> list[str]:
        """The texts at an XPath from the properties on. Of languages, the default comes first."""
        texts = []
        for found in self._find(path):
            if isinstance(found, str):
                texts.append(found)
            else:
                leaves = [one for one in found.iter(etree.Element) if (one.text or "").strip()]
                leaves.sort(key=lambda one: one.get(_LANGUAGE) != "x-default")
                texts += ["".join(one.xpath("text()")) for one in leaves]
        return [text.strip() for text in texts if text.strip()]

    def set(self, name: str, text: str, has_languages: bool = False) -> None:
        """Replaces a property or, with no `text`, removes it."""
        for found in self._find(name):
            if etree.iselement(found):
                found.getparent().remove(found)
            else:
                del found.getparent().attrib[found.attrname]
        if not text:
            return
        if (parent := self._rdf.find(f"{_RDF}Description")) is None:
            parent = etree.SubElement(self._rdf, f"{_RDF}Description", {f"{_RDF}about": ""})
        prefix, _, local = name.partition(":")
        uri = _NAMESPACES[prefix]
        element = etree.SubElement(parent, f"{{{uri}}}{local}", nsmap={prefix: uri})
        element.tail = "\n"
        if has_languages:
            languages = etree.SubElement(element, f"{_RDF}Alt")
            element = etree.SubElement(languages, f"{_RDF}li", {_LANGUAGE: "x-default"})
        element.text = writable(text)

    def __bytes__(self) -> bytes:
        return etree.tostring(self._tree, encoding="UTF-8", xml_declaration=self._declares) + b"\n"


def writable(text: str) -> str:
    return _NOT_IN_XML.sub(" ", text)
