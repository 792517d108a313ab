"""What cameras, phones, scanners and programs write where a person's words belong.

Only a whole string counts, and none that a person might type: it will be written over.
"""

import re

_MAKERS = (
    "OLYMPUS|SONY|MINOLTA|KONICA MINOLTA|KONICA|SANYO|SAMSUNG|GE|KODAK|PENTAX|RICOH|CASIO|FUJIFILM"
    "|NIKON|CANON|PANASONIC|EPSON|BENQ|TOSHIBA|VIVITAR|POLAROID|MEDION|MOULTRIE|BUSHNELL|STEALTH"
)
_STRINGS = (
    rf"({_MAKERS}) (DSC|CSC|DIGITAL (GAME |STILL )?CAMERA|CAMERA PICTURES)",
    r"SAMSUNG|DIGITAL CAMERA|(KODAK )?Digital (Still ?)?Camera|QV-\w+ Image",
    r"<(KENOX|Digimax|Samsung|SAMSUNG|VLUU) [^<>]+>|Exif_JPEG_[A-Z0-9]+",
    r"DCIM[\\/]+\d{3}[A-Z0-9_]+([\\/]+[A-Z0-9_]+\.?[A-Z]*)?",
    # Phones' modes and settings.
    r"(oz)?(cof|dav|sdr|mde|nor|rpt|ptr|btr|edf|hdr|hdrpl|rhdr|bst|fbt|rbt|smacap)"
    r"(_(soft|vivid|Bright)|[A-Z]{2})?|_cuva",
    r"Maker:\w*,Date:[\d-]+,Ver:\S*|Lens=\d+\.Frames=\d+\.preset=\S+",
    r"default|Screenshot|My beautiful picture",
    # Programs.
    r"Created with (The )?GIMP( on a Mac)?|Processed with VSCO(cam)?( with \w+ preset)?|Picasa",
    r"LEAD Technologies Inc\. V[\d.]+|Created by AccuSoft Corp\.|AppleMark|binary comment",
    r"CREATOR: gd-jpeg v[\d.]+ \(using IJG JPEG v\d+\), (quality = \d+|default quality)",
    r"File written by Adobe Photoshop\W{0,2} ?[\d.]+|Intel\(R\) JPEG Library, version \S+",
    r"Optimized by JPEGmini [\w. ]+|Compressed by jpeg-recompress|Created with ezgif\.com",
    r"ImageJ=\S*(\s+\w+=\S*)*|\{\"shape\": \[[\d, ]+\](, \"axes\": \"\w+\")?\}",
)
_KNOWN = re.compile("|".join(f"(?:{one})" for one in _STRINGS))
_LONGEST = 2000
_WORDS = re.compile(r"[^\W\d_]{2}[,.]? [^\W\d_]|[^\W\d_a-zA-Z]{2}")
_SETTINGS = re.compile(r"[={<]|\w: ?[-\w.]+ ?[;,\n]\s*\w+: ?[-\w.]+ ?[;,\n]")


def is_a_devices(text: str) -> bool:
    return len(text) <= _LONGEST and bool(_KNOWN.fullmatch(text))


def may_be_a_persons(comment: str) -> bool:
    """Most comments are a program's notes, and none is written over. So words are asked of it."""
    start = comment[:_LONGEST]
    return bool(_WORDS.search(start)) and not (_SETTINGS.search(start) or is_a_devices(comment))
