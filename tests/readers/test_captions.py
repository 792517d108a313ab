import csv
import io
import json
import os
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.merging import MAX_CAPTION_CHARACTERS
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions, read_image_ids
from dgcn_jax.values import CaptionedImage

DATA = [
    ("my dog.JPG", "train", ("A dog runs, barking; loudly.", '"Sit" says a sign', "=1+1")),
    ("café.jpg", "val", ("Un café près de la gare", "एक कुत्ता दौड़ता है", "一只狗在跑")),
    ("cat.png", "test", ("<script> a ||| b", "Player #1 waits", "Player #1 waits")),
]


def rows(data):
    return [(name, text, split) for name, split, texts in data for text in texts]


def table(header, body, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *body])
    return text.getvalue()


def coco(data):
    images = [{"id": n, "file_name": name} for n, (name, _, _) in enumerate(data)]
    notes = [{"image_id": n, "caption": t} for n, (_, _, texts) in enumerate(data) for t in texts]
    return json.dumps({"images": images, "annotations": notes})


def karpathy(data):
    images = [
        {"filename": name, "split": split, "sentences": [{"raw": t, "tokens": []} for t in texts]}
        for name, split, texts in data
    ]
    return json.dumps({"images": images}, indent=1)


def objects(data):
    return [dict(zip(("file_name", "text", "split"), row, strict=True)) for row in rows(data)]


HEADER = ("image", "caption", "split")
WITH_SPLITS = {
    "karpathy": karpathy,
    "csv": lambda d: table(HEADER, rows(d)),
    "tsv": lambda d: table(HEADER, rows(d), delimiter="\t"),
    "quoted": lambda d: table(HEADER, rows(d), delimiter=";", quoting=csv.QUOTE_ALL),
    "json lines": lambda d: "\n".join(json.dumps(o, ensure_ascii=False) for o in objects(d)),
    "json list": lambda d: json.dumps(objects(d)),
    "pandas lists": lambda d: table(HEADER, [(n, list(t), s) for n, s, t in d]),
}
QUOTING = {
    **WITH_SPLITS,
    "coco": coco,
    "kaggle 8k": lambda d: table(HEADER[:2], [row[:2] for row in rows(d)]),
}
FORMATS = {
    **QUOTING,
    "token": lambda d: "".join(f"{n}#{i}\t{t}\n" for i, (n, t, _) in enumerate(rows(d))),
    "kaggle 30k": lambda d: (
        "image_name| comment_number| comment\n"
        + "".join(f"{n}| {i}| {t}\n" for i, (n, t, _) in enumerate(rows(d)))
    ),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Reads files with the given contents, and names that say nothing of their format."""
    folder = tmp_path_factory.mktemp("captions")

    def read(*contents, **options):
        paths = [folder / f"file{n}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            text = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_captions(paths, CaptionOptions(**options))

    return read


def captions(images):
    return {image.id: image.captions for image in images}


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_reads_the_same(read, form, windows):
    text = FORMATS[form](DATA).replace("\r\n", "\n")
    images, skipped = read("\ufeff" + text.replace("\n", "\r\n") + "\r\n" if windows else text)
    assert [(i.file_name, i.split, i.captions) for i in images] == [
        (name, split if form in WITH_SPLITS else None, texts) for name, split, texts in DATA
    ]
    assert not skipped


@given(
    st.lists(st.text(" \t\r\n\u2028\x85,;|\"'#{}[]\\aé狗", max_size=12), min_size=1, max_size=5),
)
def test_no_caption_spills_into_another_image(read, endings):
    data = [(f"{n}.jpg", "train", (f"x{ending}", "y")) for n, ending in enumerate(endings)]
    expected = [tuple(" ".join(text.split()) for text in texts) for _, _, texts in data]
    for form, write in QUOTING.items():
        images, skipped = read(write(data))
        assert ([image.captions for image in images], skipped) == (expected, []), form


@pytest.mark.parametrize("form", FORMATS)
@given(st.integers(0, 900), st.integers(0, 30), st.text('\n\t,"{}[]:1|', max_size=3))
def test_damage_never_ends_in_a_traceback(read, form, position, cut, inserted):
    text = FORMATS[form](DATA)
    position %= len(text)
    try:
        images, _ = read(text[:position] + inserted + text[position + cut :])
    except DgcnError as error:
        assert "file0" in str(error)
    else:
        assert all(image.captions and all(image.captions) for image in images)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy photos;;\r\n;;\r\nImage;Caption;\r\na.jpg;A dog, wet;\r\n;;\r\nb.jpg;A cat;\r\n",
        'sep=,\n File Name , Description\n a.jpg , "A dog, wet" \n./b.jpg, A cat\n',
        "image,caption\na.jpg,A dog, wet\nb.jpg,A cat",
        "a.jpg,A dog, wet\nb.jpg,A cat",
        "a.jpg\tA dog, wet\rb.jpg\tA cat\r",
        'a.jpg#0,"A dog, wet"\nb.jpg#0,A cat',
        'a.jpg#0\t"A dog, wet"\nb.jpg#0    A cat',
        ',text,id,image\n0,"A dog,\nwet",7,a.jpg\n,text,id,image\n1,A cat,8,b.jpg',
        "image_name| comment_number| comment\na.jpg| 0| A dog, wet\nb.jpg| 4   A cat\n",
    ],
)
def test_tables_as_people_save_and_type_them(read, text):
    images, skipped = read(text)
    assert (captions(images), skipped) == ({"a.jpg": ("A dog, wet",), "b.jpg": ("A cat",)}, [])


def test_stray_quotes_in_a_tsv_swallow_no_rows(read):
    images, _ = read('image\tcaption\na.jpg\t"Stop\nb.jpg\tA 12"\nc.jpg\t"Go" it says\n')
    assert [image.captions for image in images] == [('"Stop',), ('A 12"',), ('"Go" it says',)]


def test_a_column_for_each_caption(read):
    images, skipped = read("image,caption_1,caption_2\nsub\\a.jpg,one,two\nb.jpg,three,\n")
    assert (captions(images), skipped) == ({"sub/a.jpg": ("one", "two"), "b.jpg": ("three",)}, [])


def test_flags_name_columns_and_encoding(read):
    text = "Fotos\nBild;Légende;text;Teil\na.jpg;un café;ignored;DEV\n".encode("cp1252")
    flags = {"image_column": "bild", "caption_column": "Légende", "split_column": "Teil"}
    images, _ = read(text, encoding="cp1252", **flags)
    assert images == [CaptionedImage("a.jpg", ("un café",), "a.jpg", "val")]
    assert read("image,caption,set\na.jpg,x,kitchen", split_column="")[0][0].split is None


def test_an_image_id_beside_the_file_name_is_an_alias(read):
    (image,), _ = read('{"image_id": 42, "image": "a.jpg", "captions": ["x", "y"]}')
    assert image == CaptionedImage("a.jpg", ("x", "y"), "a.jpg", aliases=("42",))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("image,caption\na.jpg,café".encode("cp1252"), {}, "`encoding="),
        ("image,caption\na.jpg,x".encode("utf-16"), {}, "`encoding="),
        ("image,caption\na.jpg,x".encode("utf-16-le"), {}, "`encoding="),
        ("image,caption\na.jpg,x", {"encoding": "klingon"}, "`encoding=klingon`"),
        (" \n", {}, "is empty"),
        ("[]", {}, "is empty"),
        ("image,caption\n", {}, "no captions"),
        ("just words\n", {}, "no caption format"),
        ("Bild,Satz\na.jpg,x", {}, "`caption_column`.*\n  'Bild': 'a.jpg'\n  'Satz': 'x'"),
        ("image,label\na.jpg,x", {}, "`caption_column`"),
        ("image,text,description\na.jpg,x,y", {}, "'text' or 'description'.*`caption_column`"),
        ("image,caption,Image\na.jpg,x,b.jpg", {}, "`image_column`"),
        ("image,caption\na.jpg,x", {"caption_column": "fr"}, "no column 'fr'"),
        ("image,caption\na.jpg,x", {"split_column": "fold"}, "no column 'fold'"),
        ("a.jpg,0,A dog\n", {}, "(?s)`caption_column`.*'column 3': 'A dog'"),
        ("image,caption\na.jpg,x\nb.jpg,one,two", {}, "line 3 has 3 cells"),
        ("image,caption\na.jpg, A dog, train", {}, "line 2 has 3 cells"),
        ('image,caption\na.jpg,"Stop\nb.jpg,A 12"\n', {}, "line 2 is not valid CSV"),
        ("image,caption,split\na.jpg,x,train\nb.jpg,y,holdout", {}, "line 3.*'holdout'"),
        ("image,caption,split\na.jpg,x,train\na.jpg,y,val", {}, "two splits.*line 2.*line 3"),
        ("a.jpg#0\tx\t0.9\nb.jpg#0\ty\t0.8\n", {}, "more columns"),
        ('{"image": "a.jpg", "text": "x"}\n{"image": \n', {}, "not valid JSON.*line 2"),
        ('// mine\n{"images": []}', {}, "not valid JSON.*line 1"),
        ('{"image": "a.jpg", "text": 5}', {}, "must be text"),
        ({"images": [{"id": 1}]}, {}, "images: no column .* caption"),
        ({"images": [{"id": 1}], "annotations": [{"image_id": 1}]}, {}, "instances_"),
        ({"annotations": [{"caption": "x"}, {"image_id": 1}]}, {}, r"\[0\] has no `image_id`"),
        ({"images": [{"sentences": []}]}, {}, "`image_column`.*\n  'sentences'"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, content, options, message):
    with pytest.raises(DgcnError, match=message):
        read(content, **options)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(DgcnError, match="is a folder"):
        read_captions([tmp_path])
    with pytest.raises(DgcnError, match="absent.csv does not exist"):
        read_captions([tmp_path / "absent.csv"])


def test_what_is_left_out_is_listed_with_its_line(read):
    longest = "x" * MAX_CAPTION_CHARACTERS
    images, skipped = read(f"image,caption\na.jpg,{longest}\na.jpg,{longest}x\nb.jpg, \n,lost\n")
    assert captions(images) == {"a.jpg": (longest,)}
    assert [(s.reason, s.item[-6:], s.detail[-6:]) for s in skipped] == [
        ("caption of more than 10,000 characters", "a.jpg", "line 3"),
        ("empty caption", "b.jpg", "line 4"),
        ("row without an image name", "line 5", "lost"),
        ("image without a caption", "b.jpg", "line 4"),
    ]


def test_coco_ids_sizes_and_strays(read):
    notes = [("42", "A\r\ndog\u2028runs\0"), (42, "\ud83d"), (42, None), (9, "stray")]
    images, skipped = read(
        {
            "images": [{"id": 42, "file_name": "a.jpg", "width": 640, "height": 480.0}, {"id": 7}],
            "annotations": [{"image_id": image_id, "caption": text} for image_id, text in notes],
        }
    )
    assert images == [CaptionedImage(42, ("A dog runs",), "a.jpg", size=(640, 480))]
    assert [(s.item, s.reason) for s in skipped] == [
        ("42", "caption that is not valid Unicode"),
        ("42", "empty caption"),
        ("9", "caption of an image that the file does not list"),
        ("7", "image without a caption"),
    ]


def test_karpathy_ids(read):
    shared = {"imgid": 0, "split": "restval", "sentences": [{"tokens": ["a", "dog"]}]}
    of_coco = {"filepath": "val2014", "filename": "a.jpg", "cocoid": 42, **shared}
    images, _ = read({"images": [of_coco, {"filename": "b.jpg", **shared}]})
    assert images == [
        CaptionedImage(42, ("a dog",), "val2014/a.jpg", "train"),
        CaptionedImage("b.jpg", ("a dog",), "b.jpg", "train", aliases=("0",)),
    ]


def test_flickr_split_lists(tmp_path):
    tokens = tmp_path / "Flickr8k.token.txt"
    tokens.write_text("a.jpg#0\tx\u2028y\nb.jpg#0\tx\nwrapped\nc.jpg.1#0\tx\n", encoding="utf-8")
    (tmp_path / "Flickr_8k.trainImages.txt").write_bytes(b"\xef\xbb\xbfb.jpg\r\n\r\nz.jpg\r\n")
    (tmp_path / "Flickr_8k.devImages.txt").write_text("a.jpg")
    images, skipped = read_captions([tokens])
    assert [(i.id, i.split, i.captions) for i in images] == [
        ("a.jpg", "val", ("x y",)),
        ("b.jpg", "train", ("x",)),
        ("c.jpg.1", None, ("x",)),
    ]
    assert [s.item for s in skipped] == [f"{tokens} line 3", "z.jpg"]
    (tmp_path / "Flickr_8k.testImages.txt").write_text("b.jpg")
    with pytest.raises(DgcnError, match="b.jpg is in two splits"):
        read_captions([tokens])


def test_files_are_merged_without_doubling(read):
    first = "image,caption,split\na.jpg,x,val\na.jpg,x,\n"
    images, _ = read(first, first, coco([("a.jpg", None, ("y", "x")), ("b.jpg", None, ("z",))]))
    assert images == [
        CaptionedImage(0, ("x", "x", "y"), "a.jpg", "val"),
        CaptionedImage(1, ("z",), "b.jpg"),
    ]
    with pytest.raises(DgcnError, match="two splits.*file0.*file1"):
        read(first, first.replace("val", "test"))


def test_one_id_is_one_photo(read):
    def named(name):
        return coco([(name, None, ("x",))])

    assert len(read(named("val2014/COCO_val2014_0042.jpg"), named("0042.jpg"))[0]) == 1
    with pytest.raises(DgcnError, match="id 0 is a.jpg .* and b.jpg"):
        read(named("a.jpg"), named("b.jpg"))


def test_metadata_files_name_photos_from_their_own_folders(tmp_path):
    paths = [tmp_path / folder / "metadata.csv" for folder in ("train", "validation")]
    for path in paths:
        path.parent.mkdir()
        path.write_text("file_name,text\n1.jpg,x\n")
    images, _ = read_captions(paths)
    assert [(i.id, i.split) for i in images] == [
        ("train/1.jpg", "train"),
        ("validation/1.jpg", "val"),
    ]


def test_image_ids(tmp_path):
    path = tmp_path / "image_info.json"
    path.write_text('{"images": [{"id": 7, "file_name": "a.jpg", "width": 4, "height": 3}]}')
    assert read_image_ids(path) == [CaptionedImage(7, (), "a.jpg", size=(4, 3))]
    path.write_text('{"images": [{"id": 7, "file_name": "a.jpg"}, {"id": 7}]}')
    with pytest.raises(DgcnError, match="id 7 of an earlier image"):
        read_image_ids(path)
    path.write_text("[7]")
    with pytest.raises(DgcnError, match="no list of `images`"):
        read_image_ids(path)


def test_an_ascii_locale_changes_nothing_and_jax_is_not_imported(tmp_path):
    path = tmp_path / "captions.csv"
    path.write_bytes(FORMATS["csv"](DATA).encode())
    script = (
        "import pathlib, sys; import dgcn_jax.readers.features.reading;"
        "from dgcn_jax.readers.captions import reading as captions;"
        "images, _ = captions.read_captions([pathlib.Path(sys.argv[1])]);"
        "print(ascii(images[1].captions), 'jax' in sys.modules)"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", script, path], env=os.environ | locale)
    assert output.decode().strip() == f"{DATA[1][2]!a} False"


def test_real_files(real_data):
    images, skipped = read_captions([real_data / "flickr8k/Flickr8k.token.txt"])
    splits = Counter(image.split for image in images)
    assert (splits["train"], splits["val"], skipped) == (6000, 1000, [])
    assert {len(image.captions) for image in images} == {5}
    images, skipped = read_captions([real_data / "coco/captions_val2017.json"])
    assert (len(images), sum(len(i.captions) for i in images), skipped) == (5000, 25014, [])
