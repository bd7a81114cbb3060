import csv
import io
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import jpeg, pillow_pixels

import torch_rocal
from torch_rocal import readers
from torch_rocal.readers import _cache

NUMBERS = [("a.jpg", 3), ("sub/b c.PNG", 0), ("é.jpg", 12)]
NAMES = [("a.jpg", "sea lion"), ("sub/b c.PNG", "cat"), ("é.jpg", "sea lion")]
ALONE = [(path, -1) for path, _ in NUMBERS]
PLAIN = "a.jpg 3\nsub/b c.PNG 0\né.jpg 12\n"


def rows_of(reader, root):
    inputs, labels = reader._read(np.arange(len(reader)))
    paths = [inputs.name(number).removeprefix(f"{root}/") for number in range(len(reader))]
    return list(zip(paths, [reader.classes[n] if reader.classes else n for n in labels.tolist()], strict=True))


@pytest.fixture
def read(tmp_path):
    def read(contents, **options):
        (tmp_path / "list").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return rows_of(readers.FileList(tmp_path / "list", **options), tmp_path)

    return read


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (PLAIN, NUMBERS),
        (PLAIN.replace("\n", "\r\n") + "\x1a", NUMBERS),
        (PLAIN.replace("\n", "\r").rstrip(), NUMBERS),
        *[(("\ufeff" + PLAIN).encode(name), NUMBERS) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")],
        *[(PLAIN.encode(name), NUMBERS) for name in ("utf-16-le", "utf-16-be")],
        ("# made, by; me\n\n  a.jpg   3 # why\n# x.jpg 1\nsub\\b c.PNG\t0\n \né.jpg 012 \n", NUMBERS),
        ('path label\n"a.jpg" 3\n"sub/b c.PNG" "0"\n\ufeffpath label\né.jpg +12\n', NUMBERS),
        ("a.jpg\t3\nsub/b c.PNG\t0\né.jpg\t12\n", NUMBERS),
        ("Bild;Klasse\na.jpg;3,0\nsub/b c.PNG;0\n;\né.jpg;12.0\n", NUMBERS),
        ("sep=;\nFile Name;Class;;\na.jpg;3;;\nsub/b c.PNG;0;;\né.jpg;12;;\n", NUMBERS),
        (",,\n,path,label\n,a.jpg,3\n,sub/b c.PNG,0\n,path,label\n,é.jpg,12\n", NUMBERS),
        (',label,note,image\n0,3,"two\n\n# lines",a.jpg\n1,0,,sub/b c.PNG\n2,12,x,é.jpg\n', NUMBERS),
        ('"a.jpg"       , 3\n"sub/b c.PNG" , 0\né.jpg         , 12\n', NUMBERS),
        ("a.jpg 3.000000000000000000e+00\nsub/b c.PNG 0.000000\né.jpg 1.2E+01\n", NUMBERS),
        ("a.jpg sea lion\nsub/b c.PNG cat\né.jpg sea lion\n", NAMES),
        ("file,animal\na.jpg,sea lion\nsub/b c.PNG, cat\né.jpg,sea lion\n", NAMES),
        ("a.jpg,sea\u00a0lion\nsub/b c.PNG,cat\né.jpg,sea lion\n", NAMES),
        (
            '{"file_name": "a.jpg", "label": 3, "objects": {"bbox": []}}\r\n\n'
            '{"label": "0", "file_name": "sub/b c.PNG"}\n {"file_name": "\\u00e9.jpg", "label": 12.0}',
            NUMBERS,
        ),
        ('{"image": "a.jpg", "cat": true}\n{"image": "b.jpg", "cat": false}', [("a.jpg", "True"), ("b.jpg", "False")]),
        ("file_name,width,height\na.jpg,8,9\nsub/b c.PNG,8,9\né.jpg,8,9\n", ALONE),
        ("file_name,source,label\na.jpg,x/a.png,3\n", [("a.jpg", 3)]),
        ("a.jpg,0-2\nb.jpg,60+\nc.jpg,nan\n", [("a.jpg", "0-2"), ("b.jpg", "60+"), ("c.jpg", "nan")]),
        ("{0f}.jpg 1\n", [("{0f}.jpg", 1)]),
        ("a.jpg\nsub/b c.PNG\né.jpg\n", ALONE),
        ("image\na.jpg\nsub/b c.PNG\né.jpg\n", ALONE),
        ("a, b.jpg tabby, grey\n", [("a, b.jpg", "tabby, grey")]),
        ("a.jpg caf\u00e9\nb.jpg cafe\u0301\n", [("a.jpg", "café"), ("b.jpg", "café")]),
        ("0001 1\n/else/where 2\n./#3.jpg -1\n", [("0001", 1), ("/else/where", 2), ("./#3.jpg", -1)]),
        ("path,label,note\na.jpg,3,café\n".encode("cp1252"), [("a.jpg", 3)]),
    ],
)
def test_lists_are_read_as_people_save_them(read, contents, expected):
    assert read(contents) == expected


@pytest.mark.parametrize(
    ("contents", "line", "options", "expected"),
    [
        (PLAIN.encode("cp1252"), 3, {"encoding": "cp1252"}, NUMBERS),
        ("a.jpg,猫\n".encode("cp932"), 1, {"encoding": "cp932"}, [("a.jpg", "猫")]),
        ("Bild;Tier\na.jpg;cat\n", 1, {"header": True}, [("a.jpg", "cat")]),
        ("0,1\na.jpg,3\n", 1, {"header": True}, [("a.jpg", 3)]),
        ("x1 cat\nx2 dog\n", 1, {"header": False}, [("x1", "cat"), ("x2", "dog")]),
        ("# note\n3,a.jpg\n", 2, {"columns": (1, 0)}, [("a.jpg", 3)]),
        ("a.jpg 3 4\n", 1, {"columns": (0, 2)}, [("a.jpg", 4)]),
        ("a.jpg b.png\n", 1, {"columns": (1, None)}, [("b.png", -1)]),
        ("path,age,sex\na.jpg,3,1\n", 1, {"columns": ("path", "sex")}, [("a.jpg", 1)]),
        ('{"file_name": "a.jpg", "objects": [1]}', 1, {"columns": ("file_name", None)}, [("a.jpg", -1)]),
        ("x,1;2\n", 1, {"delimiter": ";"}, [("x,1", 2)]),
        ("a.jpg 1\nb.jpg A\n", 2, {"classes": ["A", "1"]}, [("a.jpg", "1"), ("b.jpg", "A")]),
        ("a.jpg a\nb.jpg A\n", 2, {"classes": ["a", "A"]}, [("a.jpg", "a"), ("b.jpg", "A")]),
        ("a.jpg 1.000\n", 1, {"classes": ["1.000"]}, [("a.jpg", "1.000")]),
        *[
            (f"a.jpg,cat\nb.jpg,{name}\n", 2, {"classes": ["cat", name]}, [("a.jpg", "cat"), ("b.jpg", name)])
            for name in ("#N/A", "#REF!", "NaN", "<NA>", "cat\u200b")
        ],
        *[
            (f"a.jpg\t{name}\n", 1, {"classes": [name]}, [("a.jpg", name)])
            for name in ("'10'", "'10", '="10"', "10;", "[10]", "[0, 2]", "1 2", "tensor(10)")
        ],
    ],
)
def test_what_is_ambiguous_names_its_line_and_the_argument_that_settles_it(read, contents, line, options, expected):
    with pytest.raises(ValueError, match=f"list, line {line}: .*{next(iter(options))}="):
        read(contents)
    assert read(contents, **options) == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a.jpg 1\n\nb.jpg\n", "line 3: .*not a path, a space and a label"),
        ("a.jpg cat\nmy photo.jpg\n", "line 2: .*add the label"),
        ("a.jpg\nb.jpg 1\n", "line 2: .*not a path alone"),
        ("Images\na.jpg,1\n", "line [12]: .*title"),
        ("a.jpg,1\nb.jpg,\n", "line 2: the label is missing"),
        ("a.jpg,\nb.jpg,1\n", "line 2: .*does not fit"),
        ("a.jpg,1\n,2\n", "line 2: the path is missing"),
        ("a.jpg,cat\nb.jpg,cat,grey\n", "line 2: .*quote a field"),
        ('a.jpg,1\nb.jpg,"2\nc.jpg,3\n', "line 2: a quote is unmatched"),
        ('a.jpg,"cat\nb.jpg,dog"\n', "line 1: .*close its quote"),
        ("a.jpg 1\n#b.jpg 2\n", "line 2: .*a comment or a file"),
        ("a.jpg,1\nb.jpg,2\nTotal,3\n", "line 3: .*a total"),
        ("a.jpg,sea lion\nb.jpg,sea\u00a0lion.\n", "line 2: .*one class or two"),
        ("a.jpg 1.5e+00\n", "line 1: .*not a plain whole number"),
        ("a.jpg 1\nb.jpg 0.5\n", "line 2: .*not a plain whole number"),
        (f"a.jpg {2**63}\n", "line 1: .*not a plain whole number"),
        ("C:\\data\\a.jpg 1\n", "line 1: .*Windows drive"),
        ("https://example.invalid/a.jpg 1\n", "is a URL, so it is fetched only if root="),
        (f"{'a' * 5000}.jpg 1\n", "line 1: .*too long"),
        (b"PK\3\4\0\0", "line 1: this is not text"),
        ('[{"file_name": "a.jpg"}]', "line 1: this is no JSON object"),
        ('{\n  "file_name": "a.jpg"\n}', "line 1: .*one whole object on each line"),
        ('// made today\n{"file_name": "a.jpg"}', "line 1: this is no JSON"),
        ('{"file_name": "a.jpg"}\n{"file_name": "b.j', "line 2: this is no JSON"),
        ('{"file_name": "a.jpg"}\n{"file_name": "b.jpg", "label": 1}', "line 2: it has a label"),
        ('{"file_name": "a.jpg", "label": 1}\n{"file_name": "b.jpg", "label": null}', "line 2: 'label' is missing"),
        ('{"file_name": "a\\ud800.jpg"}', "line 1: .*another encoding"),
        ('file_name,text\na.jpg,"A cat\nb.jpg,A dog"\n', "line 2: .*close its quote"),
        ("path,label\n# none\n", "lists no images"),
        ("", "lists no images"),
    ],
)
def test_a_bad_list_is_refused(read, contents, message):
    with pytest.raises(ValueError, match=message):
        read(contents)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ("path", "kind")}, "line 1: columns= asks for 'kind'"),
        ({"columns": (0, 2)}, "asks for 2"),
        ({"columns": (0, -1)}, "columns must be"),
        ({"columns": "ab"}, "columns must be"),
        ({"columns": ("path", None), "header": False}, "needs a header"),
        ({"header": 0}, "header must be"),
        ({"delimiter": ", "}, "one character"),
        ({"encoding": "nonesuch"}, "unknown encoding"),
        ({"classes": ["dog"]}, "line 2: the label 'cat' is not among"),
        ({"classes": ["cat", "cat"]}, "twice"),
        ({"classes": "cat"}, "list of names"),
        ({"root": "/no/such/folder"}, "is not a folder"),
    ],
)
def test_bad_arguments_are_refused(read, options, message):
    with pytest.raises((ValueError, TypeError, LookupError, FileNotFoundError), match=message):
        read("path,label\na.jpg,cat\n", **options)


@pytest.mark.parametrize("delimiter", "\t;,|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_it_reads_what_the_csv_module_writes(read, delimiter, quoting):
    rng = random.Random(0)

    def word():
        return "x" + "".join(rng.choices("ab ,;|\t'\"#é猫", k=rng.randrange(6))) + "y"

    rows = [(f"{word()}.jpg", word()) for _ in range(500)]
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows([("path", "label"), *rows])
    assert read(text.getvalue(), classes=sorted({label for _, label in rows})) == rows


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        ('{"file_name": "a.jpg", "text": "A cat,\\n asleep"}\n{"file_name": "a.jpg", "text": "12"}\n', {}),
        ('file_name,caption\na.jpg,"A cat,\n asleep"\na.jpg,12\n', {}),
        ('file_name,label,text\na.jpg,1,"A cat,\n asleep"\na.jpg,0,12\n', {"captions": True}),
    ],
)
def test_captions_stay_texts(tmp_path, contents, options):
    (tmp_path / "a.jpg").write_bytes(jpeg(8, 8))
    (tmp_path / "metadata").write_text(contents)
    reader = readers.FileList(tmp_path / "metadata", **options)
    [(_, texts)] = torch_rocal.DataLoader(reader, 2, device="cpu", require_fast_path=True)
    assert texts == [text for _, text in reader] == ["A cat,\n asleep", "12"] and reader.classes == []


@pytest.mark.parametrize("options", [{"captions": False}, {"classes": ["cat"]}, {"columns": ("path", "text")}])
def test_a_column_of_texts_is_one_of_classes_if_the_user_says_so(read, options):
    assert read("path,text\na.jpg,cat\n", **options) == [("a.jpg", "cat")]


@pytest.mark.parametrize("options", [{"delimiter": ","}, {"header": False}, {"columns": (0, 1)}])
def test_json_lines_refuse_the_arguments_of_tables(read, options):
    with pytest.raises(ValueError, match="line 1: these are JSON Lines"):
        read('{"file_name": "a.jpg", "label": 3}', **options)


def test_several_lists_share_classes_and_start_from_their_own_folders(tmp_path):
    files = [tmp_path / "first" / "list.txt", tmp_path / "2" / "list.csv"]
    for file, text in zip(files, ["a.jpg dog\n/b.jpg emu\n", "path,label\nc.jpg,cat\nd.jpg,dog\n"], strict=True):
        file.parent.mkdir()
        file.write_text(text)
    reader = pickle.loads(pickle.dumps(readers.FileList(files)))
    assert [path for path, _ in rows_of(reader, tmp_path)] == ["first/a.jpg", "/b.jpg", "2/c.jpg", "2/d.jpg"]
    assert (reader.targets.tolist(), reader.class_to_idx) == ([1, 2, 0, 1], {"cat": 0, "dog": 1, "emu": 2})
    assert readers.FileList(files[0], classes=reader.classes).targets.tolist() == [1, 2]
    assert rows_of(readers.FileList(files, tmp_path), tmp_path)[2] == ("c.jpg", "cat")
    files[1].write_text("c.jpg\n")
    with pytest.raises(ValueError, match=r"list\.csv, line 1: it has no label, but line 1 of list\.txt"):
        readers.FileList(files)


def test_the_loader_gives_the_listed_pixels_and_reports_a_missing_image(tmp_path):
    files = {"a b.jpg": jpeg(16, 24, 0), "é.jpg": jpeg(20, 16, 1)}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    (tmp_path / "list").write_text(f"a b.jpg 7\ngone.jpg 8\n{tmp_path}/é.jpg 9\n", "utf-8")
    reader = readers.FileList(tmp_path / "list")
    with pytest.raises(torch_rocal.DecodeError, match=r"gone\.jpg"):
        list(torch_rocal.DataLoader(reader, 3, device="cpu"))
    with pytest.warns(UserWarning, match=r"gone\.jpg"):
        [(images, labels)] = torch_rocal.DataLoader(reader, 3, device="cpu", on_error="skip")
    assert labels.tolist() == [7, 9]
    assert all(torch.equal(images[n], pillow_pixels(file)) for n, file in enumerate(files.values()))


@pytest.mark.parametrize("row", ["d/{0} x.jpg {0}\n", '"d/{0},x.jpg",c{0}\r\n'])
def test_a_damaged_row_is_an_error_or_leaves_the_other_rows_as_they_were(read, row):
    rng, lines, outcomes = random.Random(1), [row.format(n).encode() for n in range(6)], set()
    good = read(b"".join(lines))
    for _ in range(400):
        place = rng.randrange(len(lines))
        line = bytearray(lines[place])
        at = rng.randrange(len(line.rstrip()))
        line[at : at + rng.randrange(2)] = rng.choices(b' \t\n\r\0,;"#\\.1a\xff', k=rng.randrange(3))
        try:
            rows = read(b"".join([*lines[:place], line, *lines[place + 1 :]]))
        except ValueError as error:
            assert re.search(r"list, line \d+: ", str(error))
            outcomes.add("refused")
        else:
            assert set(good) - set(rows) <= {good[place]}, line
            outcomes.add("read")
    assert outcomes == {"refused", "read"}


@pytest.mark.parametrize(("listed", "stored"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_a_file_is_found_however_its_accents_are_stored(read, tmp_path, listed, stored):
    names = ["a.jpg", f"{stored}1.jpg", f"{listed}2.jpg", f"{stored}3.jpg"]
    for name in [*names, f"{stored}2.jpg"]:
        (tmp_path / name).touch()
    rows = read("a.jpg 0\n" + "".join(f"{listed}{number}.jpg {number}\n" for number in range(1, 5)))
    assert rows == list(zip([*names, f"{listed}4.jpg"], range(5), strict=True))


def test_the_cached_index_is_that_of_earlier_releases(keeps_indices, read):
    text = "".join(f"{path},{label}\n" for path, label in NAMES)
    assert read(text) == NAMES
    [file] = keeps_indices.iterdir()
    made, kept = (_cache.read(each)[0] for each in (file, Path(__file__).parent / "indices" / "file_list.npz"))
    assert {name: (each.dtype, each.tolist()) for name, each in made.items()} == {
        name: (each.dtype, each.tolist()) for name, each in kept.items()
    }
    assert read(text, columns=(0, None)) == ALONE
    assert read(PLAIN) == NUMBERS


@pytest.mark.parametrize("heading", ["split", "id", "Image_ID", "fold"])
@pytest.mark.parametrize("form", ["path,{}\na.jpg,3\n", "path {}\na.jpg 3\n", '{{"path": "a.jpg", "{}": 3}}\n'])
def test_a_split_or_an_id_is_the_label_only_if_it_is_chosen(read, heading, form):
    contents = form.format(heading)
    with pytest.raises(ValueError, match="pass columns="):
        read(contents)
    assert read(contents, columns=("path", heading)) == [("a.jpg", 3)]
    assert read(contents, columns=("path", None)) == [("a.jpg", -1)]
