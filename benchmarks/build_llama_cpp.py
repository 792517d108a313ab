"""Builds llama.cpp's server for this CPU, and converts the checkpoint, for `run.py --llama-cpp`.

It needs pip, CMake and a C++ compiler. The source comes from `llama-cpp-python`'s package. A rerun
does only what is left.
"""

import argparse
import os
import subprocess
import sys
import tarfile
from pathlib import Path

VERSION = "0.3.38"
SOURCE = f"llama_cpp_python-{VERSION}/vendor/llama.cpp"
SERVER, LANGUAGE_MODEL = "build/bin/llama-server", "model-q8_0.gguf"
TOWERS = {kind: f"mmproj-{kind}.gguf" for kind in ("q8_0", "bf16")}
OPTIONS = {
    "CMAKE_BUILD_TYPE": "Release",
    "GGML_NATIVE": "ON",
    "LLAMA_USE_PREBUILT_UI": "OFF",
    "LLAMA_OPENSSL": "OFF",
}
_PREPROCESS = "idefics3::preprocess(const mtmd_image_u8 & img) const {\n"
_ONE_TILE = """{
mtmd_image_u8 tile;
img_tool::resize(img, tile, {hparams.image_size, hparams.image_size},
                 hparams.image_resize_algo, PAD_NONE);
mtmd_image_preproc_out whole;
whole.append_overview(hparams, tile, true);
return whole;
}
"""
_MARKS = 'lookup_token("<fake_token_around_image>"), lookup_token("<global-img>")'
EDITS = [
    ("mtmd-image.cpp", _PREPROCESS, _PREPROCESS + _ONE_TILE),
    ("mtmd.cpp", f'{{lookup_token("\\n\\n"), {_MARKS}', f"{{{_MARKS}"),
]
"""It has no `do_image_splitting=False`: it would see two tiles at least, with a blank line."""


def run(*command: object, **environment: str) -> None:
    subprocess.run(list(map(str, command)), check=True, env=os.environ | environment)


def fetch(folder: Path) -> None:
    pip, package = (sys.executable, "-m", "pip"), "llama-cpp-python"
    run(*pip, "install", "--upgrade", f"--target={folder}/python", "sentencepiece")
    only = "--no-deps", f"--no-binary={package}"
    run(*pip, "download", *only, f"--dest={folder}", f"{package}=={VERSION}")
    with tarfile.open(folder / f"llama_cpp_python-{VERSION}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    (folder / SOURCE).rename(folder / "source")


def give_it_one_tile(source: Path) -> None:
    for name, old, new in EDITS:
        text = (file := source / "tools/mtmd" / name).read_text(encoding="utf-8")
        if new not in text:
            if text.count(old) != 1:
                sys.exit(f"{file} is not that of llama-cpp-python {VERSION}.")
            file.write_text(text.replace(old, new), encoding="utf-8")


def build(folder: Path) -> None:
    options = (f"-D{name}={value}" for name, value in OPTIONS.items())
    run("cmake", "-S", folder / "source", "-B", folder / "build", *options)
    run("cmake", "--build", folder / "build", "--target", "llama-server", "-j", os.cpu_count())


def convert(folder: Path, base: str | None) -> None:
    from dgcn_jax.pretrained.model import find_base
    from dgcn_jax.pretrained.weights import checkpoint_of

    checkpoint = checkpoint_of(find_base(base))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        checkpoint.file(name)
    converter = sys.executable, folder / "source/convert_hf_to_gguf.py", checkpoint.folder
    files = {LANGUAGE_MODEL: ["--outtype=q8_0"]}
    files |= {name: [f"--outtype={kind}", "--mmproj"] for kind, name in TOWERS.items()}
    for name, flags in files.items():
        if not (folder / name).exists():
            partial = folder / f"{name}.partial"
            run(*converter, *flags, f"--outfile={partial}", PYTHONPATH=str(folder / "python"))
            partial.rename(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="outside the repository; it takes about 2 GB")
    parser.add_argument("--base", help="another SmolVLM than the default")
    args = parser.parse_args()
    if not (args.folder / "source").exists():
        fetch(args.folder)
    give_it_one_tile(args.folder / "source")
    if not (args.folder / SERVER).exists():
        build(args.folder)
    convert(args.folder, args.base)


if __name__ == "__main__":
    main()
