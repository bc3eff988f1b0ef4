"""Ordinary files with no secret in them: made from a seed, or installed on this machine.

Each maker takes a NumPy generator and gives pairs of a name and the file's bytes.
"""

import base64
import bz2
import gzip
import io
import json
import lzma
import pickle
import shutil
import sqlite3
import tarfile
import uuid
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import openpyxl
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from egress.compression import zstd
from tests.leaks.ordinary import STDLIB

PACKAGES = Path(np.__file__).parents[1]
PROGRAMS = "git", "curl", "bash", "tar", "gzip", "unzip", "containerd"
PACKERS = {
    "gz": partial(gzip.compress, compresslevel=6, mtime=0),
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=1),
    "zst": zstd.compress,
}
ZIP_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA


def written(write, *arguments, **options):
    buffer = io.BytesIO()
    write(buffer, *arguments, **options)
    return buffer.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def heat_map(values, inches=3, dpi=100, colours=None):
    figure = Figure(figsize=(inches, inches), dpi=dpi)
    figure.subplots().imshow(values, cmap=colours)
    return figure


def plots(chance):
    for number, colours in enumerate(["viridis", "gray", "magma", "coolwarm", "Blues"] * 2):
        figure = heat_map(chance.random((10, 10)), dpi=150, colours=colours)
        yield f"heat-{number}.pdf", written(figure.savefig, format="pdf")
    for number in range(4):
        figure = Figure(figsize=(4, 3))
        axes = figure.subplots()
        axes.plot(chance.normal(size=400).cumsum())
        axes.scatter(*chance.random((2, 50)) * 400)
        axes.imshow(chance.random((8, 8)), extent=(0, 100, 0, 100))
        for kind in ("pdf", "svg", "eps", "png"):
            yield f"plot-{number}.{kind}", written(figure.savefig, format=kind)
    buffer = io.BytesIO()
    with PdfPages(buffer) as pages:
        for _ in range(3):
            pages.savefig(heat_map(chance.random((30, 30))))
    yield "pages.pdf", buffer.getvalue()


def images(chance):
    ramp = np.add.outer(np.arange(200), np.arange(300)) // 2
    pixels = {
        "noise": chance.integers(0, 256, (120, 160, 3)),
        "ramp": ramp,
        "photo": np.clip(ramp[..., None] + chance.normal(0, 3, (200, 300, 3)), 0, 255),
        "tiles": chance.integers(0, 256, (12, 12, 3)).repeat(25, 0).repeat(25, 1),
        "greys": chance.integers(32, 127, (30, 8)).repeat(3, 0).repeat(100, 1),
        "labels": chance.integers(0, 4, (20, 20)).repeat(16, 0).repeat(16, 1),
        # Shades that spell the start of a token, and a colour that spells the start of zlib.
        "stone": chance.normal((104, 102, 97), 3, (200, 200, 3)),
        "plum": chance.normal((114, 55, 98), 2, (200, 200, 3)),
        "coal": chance.normal(74, 5, (300, 400)),
        "olive": np.full((200, 300, 3), (120, 156, 90)),
    }
    for name, values in pixels.items():
        image = Image.fromarray(values.astype("uint8"))
        for kind in ("png", "jpeg", "gif", "bmp", "webp", "ppm", "tga", "pdf", "ico"):
            yield f"{name}.{kind}", written(image.save, kind)
        for method in ("raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"):
            yield f"{name}-{method}.tiff", written(image.save, "tiff", compression=method)


def arrays(chance):
    size = 12_000
    values = {
        "normal": chance.normal(size=size),
        "single": chance.random(size, "float32"),
        "half": chance.normal(size=size).astype("float16"),
        "counts": chance.poisson(100, size).astype("int32"),
        "signed": chance.integers(-400, 400, size).astype("int16"),
        "indexes": np.arange(size) + chance.integers(1 << 16),
        "bytes": chance.normal(70, 20, size * 8).astype("uint8"),
        "sound": (np.sin(np.arange(size * 4) / chance.uniform(5, 50)) * 9000).astype("int16"),
        "level": np.full(size * 4, 376, "int32"),
        "sensor": chance.normal(376, 1, size * 4).astype("int16"),
        "sparse": chance.random(size * 4) * (chance.random(size * 4) < 0.02),
        "words": np.array([f"sample_{each}" for each in chance.integers(0, 10**6, 2000)]),
    }
    for name, array in values.items():
        yield f"{name}.npy", written(np.save, array)
        yield f"{name}.npz", written(np.savez_compressed, array)
        yield f"{name}.pickle", pickle.dumps(array)
        yield f"{name}.json", json.dumps({"data": base64.b64encode(array).decode()}).encode()


def tables(chance):
    def table(values, form, delimiter=","):
        return written(np.savetxt, values, form, delimiter)

    for number in range(4):
        yield f"large-{number}.csv", table(chance.random((10_000, 10)), "%.16f")
    for number in range(5):
        yield f"floats-{number}.csv", table(chance.normal(size=(1000, 8)), "%.18e")
        yield f"prices-{number}.tsv", table(chance.random((3000, 6)) * 1000, "%.2f", "\t")
        yield f"ids-{number}.csv", table(chance.integers(10**7, 10**8, (4000, 5)), "%d")
        yield f"digits-{number}.txt", table(chance.integers(0, 10, (1000, 60)), "%d", " ")
        yield f"points-{number}.json", json.dumps(chance.random((2000, 3)).tolist()).encode()
        yield (
            f"sums-{number}.txt",
            "".join(f"{chance.bytes(32).hex()}  {n}\n" for n in range(999)).encode(),
        )
        yield f"packed-{number}.csv.gz", PACKERS["gz"](table(chance.random((3000, 8)), "%.12f"))
    for number in range(3):
        book, rows = openpyxl.Workbook(), chance.random((500, 5)).tolist()
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("create table samples (a, b, c, d, e, id, thumbnail)")
            for row in rows:
                book.active.append(row)
                extra = str(uuid.UUID(bytes=chance.bytes(16))), chance.bytes(100)
                database.execute("insert into samples values (?,?,?,?,?,?,?)", (*row, *extra))
            yield f"samples-{number}.sqlite", database.serialize()
            yield f"samples-{number}.sql", "\n".join(database.iterdump()).encode()
        yield f"samples-{number}.xlsx", written(book.save)


def logs(chance):
    def access(at):
        address = ".".join(map(str, chance.integers(1, 255, 4)))
        return f'{address} - - [{at}] "GET /search?q=caf%C3%A9+{at}&page=2 HTTP/1.1" 200 {at % 977}'

    def structured(at):
        inner = json.dumps({"path": "C:\\Users\\build", "auth": "Bearer", "realm": "master"})
        return json.dumps({"at": at, "id": str(uuid.UUID(bytes=chance.bytes(16))), "sent": inner})

    def build(at):
        return (
            f"\x1b[32m{at % 100:3}%\x1b[0m git checkout master {chance.bytes(20).hex()} localhost"
        )

    def coloured(at):
        return "tests " + "".join(f"\x1b[3{digit}m✓ {digit} ok \x1b[0m" for digit in str(at)[-6:])

    for line in (access, structured, build, coloured):
        for number in range(2):
            times = 1_767_225_600_000 + chance.integers(0, 9000, 1000).cumsum()
            text = "".join(line(at) + "\n" for at in times.tolist())
            yield f"{line.__name__}-{number}.log", text.encode()
            yield f"{line.__name__}-{number}-utf16.log", text[:30_000].encode("utf-16")
            for suffix, pack in PACKERS.items():
                yield f"{line.__name__}-{number}.log.{suffix}", pack(text.encode())


def archives(chance):
    sources = sorted(STDLIB.glob("[a-s]*.py"))
    for number in range(4):
        chosen = [sources[at] for at in chance.choice(len(sources), 5, replace=False)]
        members = {f"gear/{path.name}": path.read_bytes() for path in chosen}
        for method in ZIP_METHODS:
            yield f"gear-{number}-{method}.zip", zipped(members, method)
        for suffix, pack in PACKERS.items():
            yield f"gear-{number}.tar.{suffix}", pack(tarred(members))
        yield f"release-{number}.tar.gz", PACKERS["gz"](tarred({"gear.zip": zipped(members)}))
    for package in ("msgspec", "click", "h11", "h2", "kiwisolver", "openpyxl"):
        paths = sorted((PACKAGES / package).rglob("*.*"))
        members = {str(p.relative_to(PACKAGES)): p.read_bytes() for p in paths if p.is_file()}
        yield f"{package}-1.0-py3-none-any.whl", zipped(members)


def repetitive(chance):
    """Each shrinks by hundreds of times, and is under 150 kB."""
    page = Image.new("RGB", (4960, 7016), "white")
    ImageDraw.Draw(page).text((400, 400), "Minutes of the meeting", "black")
    yield (
        "page.tiff",
        written(page.save, "tiff", compression="tiff_adobe_deflate", strip_size=2**20),
    )
    mask, (top, left) = np.zeros((10_000, 10_000), bool), chance.integers(0, 9000, 2)
    mask[top : top + 700, left : left + 700] = True
    yield "mask.npz", written(np.savez_compressed, mask)
    yield "mask.npy.zst", zstd.compress(written(np.save, mask))
    lines = (b"2026-01-01 00:%02d INFO worker heartbeat ok\n" % at * 18_000 for at in range(60))
    yield "heartbeat.log.gz", PACKERS["gz"](b"".join(lines))
    figure = heat_map(np.random.default_rng(36).random((10, 10)), inches=8, dpi=300)
    yield "heat.pdf", written(figure.savefig, format="pdf", dpi=300)


def installed(chance):
    def some(count, paths):
        paths = sorted(path for path in paths if path.is_file() and path.stat().st_size < 2**20)
        return [paths[at] for at in chance.permutation(len(paths))[:count]]

    data = Path(matplotlib.get_data_path())
    programs = filter(None, map(shutil.which, PROGRAMS))
    for number, path in enumerate(
        [
            *map(Path, programs),
            *some(25, STDLIB.glob("lib-dynload/*.so")),
            *some(25, (p for each in ("numpy", "PIL") for p in (PACKAGES / each).rglob("*.so"))),
            *some(35, data.glob("fonts/*/*")),
            *some(20, data.glob("images/*")),
            *some(10, data.glob("sample_data/*")),
            *some(30, (PACKAGES / "numpy").rglob("tests/data/*")),
            *some(40, (PACKAGES / "matplotlib").glob("*.py")),
            *some(20, Path("/usr/share/java").glob("*.jar")),
        ]
    ):
        yield f"{number}-{path.name}", path.read_bytes()


MAKERS = plots, images, arrays, tables, logs, archives, repetitive, installed


def files(seed=0, makers=MAKERS):
    for maker in makers:
        for name, content in maker(np.random.default_rng(seed)):
            yield f"{maker.__name__}/{name}", content
