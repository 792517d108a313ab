import csv
import io
import subprocess
import sys
import time

import pytest

from dgcn_jax.readers.captions.separator import SEPARATORS, find_separator

CAPTIONS = [
    "Eine Fähre, die am Pier liegt.",
    "dog, wet, grass, outdoors, sun",
    "Lee, Tom; Obi, Ada; Berg, Nils",
    "a | b | c",
]


def table(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("separator", SEPARATORS)
def test_a_result_file_as_a_spreadsheet_saves_it(separator):
    rows = [(f"{n}.jpg", caption, "0,5", "") for n, caption in enumerate(CAPTIONS)]
    text = table([("image", "caption", "confidence", "unchecked"), *rows], separator)
    assert find_separator(text) == find_separator(f"Mine\r\n\r\n{text}") == separator


@pytest.mark.parametrize("text", ["", "image\na.jpg\n"])
def test_a_text_without_one_has_commas(text):
    assert find_separator(text) == ","


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("title", ["", "Photos, captions\n"])
@pytest.mark.parametrize("caption", CAPTIONS)
def test_captions_that_look_like_rows_stay_whole(file, captions_of, separator, title, caption):
    names = [f"{n}.jpg" for n in range(12)]
    text = table([("caption", "image"), *((caption, name) for name in names)], separator)
    title = title if separator != "," else ""
    assert captions_of(file(title + text)) == dict.fromkeys(names, (caption,))


def test_a_long_and_odd_text_takes_no_longer():
    find_separator("a,b")
    text = "".join(mark + one for mark in "!#%&*./:?@\\¡§¶·¿" for one in ",;|\t'\"~`") * 100_000
    start = time.process_time()
    assert find_separator(text) in SEPARATORS
    assert time.process_time() - start < 1


def test_clevercsv_is_imported_only_for_a_table():
    script = "import sys, dgcn_jax.readers.captions.reading; print('clevercsv' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
