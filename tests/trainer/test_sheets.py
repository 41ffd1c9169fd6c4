import unicodedata

import pytest

from trainprof.trainer import TrainerError
from trainprof.trainer.data.sheets import read_sheet
from trainprof.trainer.data.targets import read_targets


@pytest.fixture
def read(tmp_path):
    (tmp_path / "img").mkdir()
    for name in ("a.jpg", "é b.JPG"):
        (tmp_path / "img" / name).touch()

    def read_text(text, encoding="utf-8", **options):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        sheet = read_sheet(tmp_path / "data.csv")
        names, values = read_targets(sheet, **options)
        return names, list(zip([image.name for image in sheet.images], values, strict=True))

    return read_text


EXPECTED = [("a.jpg", (1.5,)), ("é b.JPG", (-1200.25,))]
PLAIN = "image,mass\nimg/a.jpg,1.5\nimg/é b.JPG,-1200.25\n"
FORMS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "joined by copy": PLAIN + "\x1a",
    "tabs": PLAIN.replace(",", "\t"),
    "padded": PLAIN.replace(",", " , "),
    "blank rows": "\n" + PLAIN.replace("\n", "\n,\n\n"),
    "title": "Weighed in May, by the lab\n\n" + PLAIN,
    "comments": "# first try\n" + PLAIN + "# the end\n",
    "trailing delimiters": PLAIN.replace("\n", ",,\n"),
    "decomposed accents": unicodedata.normalize("NFD", PLAIN),
    "decimal commas": "sep=;\nimage;mass\nimg/a.jpg;1,5\nimg/é b.JPG;-1.200,25\n",
    "quoted decimal commas": 'image,mass\nimg/a.jpg,"1,5"\nimg/é b.JPG,"\u22121\u202f200,25"\n',
    "thousands": 'image,mass\nimg/a.jpg,1.5e0\nimg/é b.JPG,"-1,200.25"\n',
    "windows": "image,mass\n.\\IMG\\A.JPG,1.5\nC:\\Users\\me\\img\\é b.JPG,-1200.25\n",
    "other columns": ",id,mass,image,note\n0,7,1.5,img/a.jpg,x\n1,8,-1200.25,img/é b.JPG,\n",
    "two files joined": PLAIN.replace("1.5\n", "1.5\nimage,mass\n"),
    "units": "image,mass\n,kg\n" + PLAIN.partition("\n")[2],
    "units in every column": PLAIN.replace("mass\n", "mass\npath,kg\n"),
    "units in brackets": "Weighed in May, by the lab\n" + PLAIN.replace("mass\n", "mass\n-,[g]\n"),
    "an unknown unit": PLAIN.replace("mass\n", "mass\njpeg,stone\n"),
    "paths as pandas' index": PLAIN.removeprefix("image"),
    "identifiers": "image,patientId,ImageID,Nr,mass\n" + PLAIN[11:].replace(",", ",7,8,9,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(read, form):
    assert read(FORMS[form]) == (("mass",), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings(read, encoding):
    assert read(PLAIN, encoding) == (("mass",), EXPECTED)
    assert read(PLAIN.replace("mass", "año 年齢 µm²"), encoding) == (("año 年齢 µm²",), EXPECTED)


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "mac_roman", "utf-16-le"])
def test_another_encoding_is_refused_and_never_guessed(read, encoding):
    with pytest.raises(TrainerError, match=r"not text in UTF-8 or UTF-16\. Save it as UTF-8"):
        read(PLAIN, encoding)


def test_a_code_page_is_fine_for_plain_letters(read):
    assert read("image,mass\nimg/a.jpg,1.5\n", "cp1252") == (("mass",), EXPECTED[:1])


def test_without_a_header_the_first_row_is_data(read):
    assert read("img/a.jpg;1,5\nimg/é b.JPG;-1200,25") == (("column 2",), EXPECTED)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (",0,1\n0,img/a.jpg,1.5\n", "1"),
        ("0,1\nimg/a.jpg,1.5\n", "1"),
        (",0\nimg/a.jpg,1.5\n", "0"),
        ("file_name,2024\nimg/a.jpg,1.5\n", "2024"),
        ("image,acid\nimg/a.jpg,1.5\n", "acid"),
    ],
)
def test_odd_headings_are_still_headings(read, text, name):
    assert read(text) == ((name,), EXPECTED[:1])


def test_a_first_row_without_a_path_is_no_numbered_header(read):
    with pytest.raises(TrainerError, match="line 2: the image path is empty"):
        read(PLAIN.replace("mass\n", "mass\n,0\n"))


def test_a_faulty_first_row_with_text_in_it_is_not_skipped(read):
    with pytest.raises(TrainerError, match="line 2: no file 'img/a'"):
        read("image,mass,note\nimg/a,1,ripe\nimg/a.jpg,2,green\n")


def test_a_target_must_name_one_column(read):
    assert read("image,l,L\nimg/a.jpg,1,2\n", wanted=["l"])[1] == [("a.jpg", (1,))]
    with pytest.raises(TrainerError, match="has 2 columns 'x'"):
        read("image,x,x\nimg/a.jpg,1,2\n", wanted=["x"])


def test_several_columns_of_numbers_need_a_choice(read):
    with pytest.raises(TrainerError, match="--target 'column 1' --target 'column 3'"):
        read("0,img/a.jpg,2\n")
    text = "image,x,y\nimg/a.jpg,1,2\n"
    with pytest.raises(TrainerError, match=r"2 columns of numbers.*--target x --target y"):
        read(text)
    assert read(text, wanted=["x", "y"]) == (("x", "y"), [("a.jpg", (1, 2))])
    assert read(text, wanted=["y"]) == (("y",), [("a.jpg", (2,))])
    with pytest.raises(TrainerError, match=r"no column 'z'\. Choose from x, y"):
        read(text, wanted=["z"])


def test_an_ambiguous_number_is_not_guessed(read):
    text = "image;mass\nimg/a.jpg;1.234\n"
    with pytest.raises(TrainerError, match=r"line 2.*1\.234.*--decimal"):
        read(text)
    assert read(text, decimal="point")[1] == [("a.jpg", (1.234,))]
    assert read(text, decimal="comma")[1] == [("a.jpg", (1234,))]
    assert read(text + "img/a.jpg;0,5\n")[1][0] == ("a.jpg", (1234,))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("img/a.jpg,heavy", "mass is 'heavy', not a number"),
        ("img/a.jpg,nan", "mass is 'nan', not a number"),
        ("img/a.jpg,1e999", "mass is '1e999', not a number"),
        ("img/a.jpg", "mass is empty"),
        ("img/a.jpg,1,5", "3 cells where 2 are expected"),
        ('img/a.jpg,"1,5"', "mass is '1,5', but the decimal mark is '.'"),
        ("img/gone.jpg,1", "no file 'img/gone.jpg'"),
        ("img/a,1", "no file 'img/a'"),
        (",1", "the image path is empty"),
    ],
)
def test_a_bad_row_is_named_wherever_it_stands(read, row, message):
    with pytest.raises(TrainerError, match=f"line 5: {message}"):
        read(f"{PLAIN}\n{row}\n")
    with pytest.raises(TrainerError, match=f"line 2: {message}"):
        read(PLAIN.replace("\n", f"\n{row}\n", 1))


def test_two_foreign_paths_never_mean_one_file(read):
    with pytest.raises(TrainerError, match="line 2: no file"):
        read("C:\\cats\\img\\a.jpg,1\nC:\\dogs\\img\\a.jpg,2\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no images"),
        ("image,mass\n", "names no images"),
        ("PK\x03\x04\0\0", "should be a CSV in UTF-8|line contains NUL"),
        ("image,label\nimg/a.jpg,cat\n", "class folders"),
    ],
)
def test_a_file_of_another_kind_is_explained(read, text, message):
    with pytest.raises(TrainerError, match=message):
        read(text)
