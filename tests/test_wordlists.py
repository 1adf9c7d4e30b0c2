import csv
import gzip
import io
import logging
import random
from importlib.util import find_spec
from pathlib import Path

import openpyxl
import pytest

from lebert.files_lebert import InputError
from lebert.wordlists_lebert import MAX_WORD_LENGTH, ListedWord, parse_word_list, read_word_list

PLAIN = [("北京", None, None), ("New York", None, None)]
LABELLED = [("北京", "LOC", None), ("New York", "LOC", None)]
COUNTED = [("北京", None, 30), ("New York", None, 7)]
FULL = [("北京", "LOC", 30), ("New York", "LOC", 7)]


@pytest.fixture
def read_list(tmp_path):
    def read_list(text, encoding="utf-8"):
        (tmp_path / "words").write_bytes(text.encode(encoding))
        return read_word_list(tmp_path / "words")

    return read_list


def get_fields(words):
    return [word[:3] for word in words]


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("北京\nNew York\n", PLAIN),
        ("  北京\u3000\n \n\ufeffNew York\u200b\t", PLAIN),
        ('"北京"\n"New York"\n', PLAIN),
        ("word\n北京\nNew York\n", PLAIN),
        ("地名表\n\n词语\n北京\nNew York\n", PLAIN),
        ("# Places that we know\n北京\nNew York\n", PLAIN),
        ("北京,\nNew York,\n", PLAIN),
        ("北京 LOC\nNew York LOC\n", LABELLED),
        ("北京\u3000LOC\nNew York   LOC\n", LABELLED),
        ('北京 LOC\n"New York" LOC\n', LABELLED),
        ("北京\tLOC\nNew York LOC\n", LABELLED),
        ("北京,LOC\n,\nNew York,LOC", LABELLED),
        ("北京 , LOC\nNew York , LOC", LABELLED),
        ("北京，LOC\nNew York，LOC", LABELLED),
        ("sep=;\n北京;LOC\nNew York;LOC", LABELLED),
        ("0,北京,LOC\n1,New York,LOC", LABELLED),
        ("北京,首都,LOC\nNew York,港口,LOC", LABELLED),
        ("city,Type\n北京,LOC\nNew York,LOC", LABELLED),
        ("text,word,label\n我在北京,北京,LOC\n他在New York,New York,LOC", LABELLED),
        ("word,label\n北京,LOC\nword,label\nNew York,LOC", LABELLED),
        ("北京 30\nNew York 7\n", COUNTED),
        ("```text\n北京 30\nNew\u00a0York 7\n```\n", COUNTED),
        ("词语,词频\n北京,30\nNew York,7\n合计,37\n", COUNTED),
        ("北京\t30.0\nNew York \t 7 \n", COUNTED),
        ("北京 30 LOC\nNew York 7 LOC\n", FULL),
        ("北京 LOC 30\nNew York LOC 7\n", FULL),
        ("北京|LOC|30\nNew York|LOC|7\n", FULL),
        (",北京,30,LOC,\n,New York,7,LOC,\n", FULL),
        ("tag word freq\nLOC 北京 30\nLOC New York 7\n", FULL),
        ('地名表;;\n导出于 2024;;\n;;\n"词频";"标签";"词语"\n30;LOC;"北京" \n;;\n7;LOC;New York\n', FULL),
        ('ID,Entity Type,WORDS,Note,Frequency\n5,LOC,北京,"a, b\nc",30\n9,LOC,New York,,7\n', FULL),
    ],
)
def test_formats_give_same_entries(read_list, caplog, text, expected):
    assert get_fields(read_list(text)) == expected
    assert not get_warnings(caplog)


@pytest.mark.parametrize(
    "words",
    [
        ["New York", "Los Angeles", "Bank of China"],
        [*"京沪穗深津", "machine learning", "Windows XP", "红米 K70", "北京 大学", "苹果 iPhone"],
        ["1,2-二氯乙烷", "1,3-丁二烯"],
        ["北京", "上海", "Apple, Inc."],
        ["一日不见，如隔三秋", "兼听则明，偏信则暗"],
        ["#", "C#", "#话题#", '"', ",", "110"],
        ["北京", "名称", "word", "类型"],
        ["标签", "北京"],
        ["长" * MAX_WORD_LENGTH],
    ],
)
def test_one_word_per_line_is_not_split(read_list, caplog, words):
    assert get_fields(read_list("\n".join(words))) == [(word, None, None) for word in words]
    assert not get_warnings(caplog)


@pytest.mark.parametrize(
    "rows",
    [
        [("云服务", None, 5), ("林小满", "nr", 2), ("pip_tools", "eng", 3), ("晴川", "nz", None), ("南屯", None, None)],
        [("Big Data平台", None, 2000), ("数据湖", None, 3)],
        [("苹果", "ORG.NAM", None), ("苹果", "food", None), ("妈妈", "PER.NOM", None)],
        [("，", ",", None), ("“", '"', None), (",", ",", None), ("的", "DEC", None)],
        [(",", ",", 9), ("，", ",", 8), ("的", "DEC", 7)],
        [("阿司匹林", "药品", None), ("Vitamin C", "药品", None), ("感冒", "疾病", None)],
        [("张三", "Person", None), ("李四", "Person", None)],
        [("Apple", "ORG", None), ("New York", "LOC", None)],
        [("北京", "address", None), ("Apple", "company", None), ("Sony", "company", None)],
        [("北京", "LOC", None), ("上海", "LOC", None), ("New York", None, None)],
        [("iPhone 15", "PRODUCT", None), ("华为", "ORG", None), ("平板", "PRODUCT", None)],
        [("hadoop", None, 5), ("spark", None, 9)],
        [("名称", "n", 300), ("北京", "ns", 9)],
        [("名称", "n", None), ("北京", "ns", None)],
        [("词频", None, 4), ("北京", None, 9), ("合计", None, 2)],
        [("110", "ORG", None), ("120", "ORG", None)],
    ],
)
@pytest.mark.parametrize("delimiter", [" ", "\t"])
def test_jieba_layout(read_list, caplog, rows, delimiter):
    lines = [delimiter.join(str(cell) for cell in (word, count, label) if cell) for word, label, count in rows]
    assert get_fields(read_list("\n".join(lines))) == rows
    assert not get_warnings(caplog)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("北京\n上海\niPhone 15", "iPhone 15"),
        ("北京\n上海\n小米 14", "小米"),
        ("北京\n上海\n微信 APP", "微信"),
        ("北京 LOC\n上海 LOC\nWindows XP", "Windows"),
        ("北京 ns\n上海\nmachine learning", "machine learning"),
    ],
)
def test_ambiguous_line_warns(read_list, caplog, text, word):
    assert read_list(text)[-1].word == word
    [message] = get_warnings(caplog)
    assert f"words:3: 1 ambiguous line(s) (line 3: the word is read as {word!r})" in message


@pytest.mark.parametrize("delimiter", [" ", "\t", ";"])
def test_malformed_counts_warn_once_and_keep_the_words(read_list, caplog, delimiter):
    counts = ["5", "12s", "1,234", "3?", "-4", "1.000", "1.2E+06", "9" * 5000]
    words = read_list("\n".join(f"词{index}号{delimiter}{count}" for index, count in enumerate(counts)))
    assert [word.word for word in words] == [f"词{index}号" for index in range(8)]
    assert [word.count for word in words] == [5, None, 1234, None, None, None, 1_200_000, None]
    [message] = get_warnings(caplog)
    assert "words:2: 5 malformed count(s) (line 2: '12s', line 4: '3?', line 5: '-4')" in message


def test_title_without_header_warns(read_list, caplog):
    assert get_fields(read_list("地名表\n\n北京,LOC\nNew York,LOC")) == [("地名表", None, None), *LABELLED]
    assert "line 1: '地名表' is read as a word, not a title" in get_warnings(caplog)[0]


def test_unused_column_warns(read_list, caplog):
    assert get_fields(read_list("word,sort\n北京,LOC")) == [("北京", None, None)]
    assert "column 'sort' is unused" in get_warnings(caplog)[0]


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_label_after_sample_lines_is_parsed(read_list, delimiter):
    assert read_list("北京\n" * 5000 + f"上海{delimiter}LOC")[-1] == ListedWord("上海", "LOC", None, 5001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"words(:1)?: "),
        (" \n\n", "words:1: the word list has no words"),
        ("word,label\n", "words:1: the word list has no words"),
        ("北京,LOC\n\n ,PER\n", "words:3: the word is empty"),
        ("北京\tLOC\n\t5\n", "words:2: the word is empty"),
        ('北京\n""\n', "words:2: the word is empty"),
        ("北京\n" + "长" * 65, "words:2: .* has 65 characters, and the limit is 64"),
        ("北京大学\n上海交通大学\n广州\x1b市人民政府\n" + "深圳市\n" * 50, r"words:3: invalid character U\+001B"),
        ('北京,LOC\n"上海,LOC\n广州,LOC\n', "words:2: invalid CSV"),
        ('北京,LOC\n"上海,LOC\n广州",LOC\n', "words:2: a word or label contains a line break"),
        ("word,label\nApple, Inc.,ORG\n", "words:2: more cells than the header's 2"),
        ("北京,LOC\n上海\tLOC\n", "words:1: other lines are delimited by"),
        ("北京,上海,广州\n", "words:1: cannot determine the label column"),
        ("30 北京\n7 上海\n", "words:1: the first column does not seem to be the word"),
        ("LOC\t北京\nLOC\t上海\n", "words:1: the first column does not seem to be the word"),
        ('"北京" LOC 3 首都\n', "words:1: more than a label and a count"),
        ('{\n "北京": "LOC"\n}', "words:1: this is JSON"),
    ],
)
def test_errors_name_the_file_and_line(read_list, text, message):
    with pytest.raises(InputError, match=message):
        read_list(text)


def test_replacement_character_raises(tmp_path):
    (tmp_path / "words").write_text("北京\n上海\n广\ufffd\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"words:3: invalid character U\+FFFD"):
        read_word_list(tmp_path / "words", "utf-8")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(read_list, encoding, line_end):
    text = line_end.join(["中国人民银行\tORG", "", "北京市\tLOC", ""])
    assert read_list(text, encoding) == [("中国人民银行", "ORG", None, 1), ("北京市", "LOC", None, 3)]


def test_gzip_with_explicit_encoding(tmp_path):
    (tmp_path / "words").write_bytes(gzip.compress("臺北 LOC\n".encode("big5")))
    assert read_word_list(tmp_path / "words", "big5") == [("臺北", "LOC", None, 1)]


@pytest.mark.parametrize("seed", range(40))
def test_csv_writer_round_trip(read_list, seed):
    rng = random.Random(seed)
    names = rng.sample(["word", "label", "count", "note"], 4)
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, names, delimiter=rng.choice(",;\t"), quoting=rng.choice([0, 1, 2]))
    writer.writeheader()
    expected = []
    for _ in range(20):
        word = "".join(rng.choices('北京a1 ,;"#', k=rng.randint(1, 6))).strip() or "空"
        label, count = rng.choice(["PER.NAM", ",", '"', "地名", None]), rng.choice([0, 17, None])
        expected.append((word, label, count, buffer.getvalue().count("\n") + 1))
        writer.writerow({"word": word, "label": label, "count": count, "note": rng.choice(["", "甲\n乙", "丙"])})
    assert read_list(buffer.getvalue()) == expected


def test_jieba_dictionary(caplog):
    path = Path(find_spec("jieba").origin).with_name("dict.txt")
    rows = map(str.split, path.read_text(encoding="utf-8").splitlines())
    assert get_fields(read_word_list(path)) == [(word, tag, int(count)) for word, count, tag in rows]
    assert not get_warnings(caplog)


@pytest.mark.parametrize(
    ("name", "word_count", "malformed"),
    [("diming", 44804, [35690, 35724]), ("food", 8974, [39]), ("medical", 18749, [])],
)
def test_thuocl(shared, caplog, name, word_count, malformed):
    path = shared / "samples" / "word-lists" / f"THUOCL_{name}.txt"
    words = read_word_list(path)
    assert len(words) == word_count
    assert [word.word for word in words] == path.read_text(encoding="utf-8-sig").split()[::2]
    assert [word.line for word in words if word.count is None] == malformed
    assert {word.label for word in words} == {None}
    assert len(get_warnings(caplog)) == bool(malformed)


def test_parse_word_list_accepts_string():
    words = parse_word_list("\ufeff词,标签\r\n\r\n北京,LOC\rNew York,\n")
    assert words == [ListedWord("北京", "LOC", None, 3), ListedWord("New York", None, None, 4)]
    with pytest.raises(InputError, match="^pasted:2: the word is empty"):
        parse_word_list("北京\tLOC\n\tLOC", "pasted")


def test_notify_receives_warnings(caplog):
    messages = []
    parse_word_list("北京\t30\n上海\t3x\n", "100%s", lambda *arguments: messages.append(arguments))
    [(level, message)] = messages
    assert level == logging.WARNING and message.startswith("100%s:2: 1 malformed count")
    assert not caplog.records


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("北京/LOC\nNew York/LOC\n", LABELLED),
        ("北京：LOC\nNew York： LOC\n", LABELLED),
        ("北京:LOC\nNew York:LOC\n", LABELLED),
        (
            "北京/LOC\n慢递\n花/n 开/v\n",
            [("北京", "LOC", None), ("慢递", None, None), ("花", "n", None), ("开", "v", None)],
        ),
        ("春天/SEASON\n夏天/SEASON\n慢递", [("春天", "SEASON", None), ("夏天", "SEASON", None), ("慢递", None, None)]),
        ("感冒：疾病\n肺炎：疾病\n", [("感冒", "疾病", None), ("肺炎", "疾病", None)]),
        ("小米\n货拉拉：ORG\n", [("小米", None, None), ("货拉拉", "ORG", None)]),
        ("封装 v 12 vn 5\n北京 ns 3\n", [("封装", "v", 12), ("封装", "vn", 5), ("北京", "ns", 3)]),
        ("封装\tv\t12\tvn\t5\n北京\tns\t3\n", [("封装", "v", 12), ("封装", "vn", 5), ("北京", "ns", 3)]),
        ("封装,v,12,vn,5\n北京,ns,3\n", [("封装", "v", 12), ("封装", "vn", 5), ("北京", "ns", 3)]),
        ("封装,v/vn\n北京,ns\n", [("封装", "v/vn", None), ("北京", "ns", None)]),
        ("'bei'jing 北京\n'hu 沪\n", [("北京", None, None), ("沪", None, None)]),
        ("北京 bei'jing\n沪 hu\n上海 shanghai\n", [("北京", None, None), ("沪", None, None), ("上海", None, None)]),
        ("北京\tbei jing\t30\n西安\t7\txi an\n", [("北京", None, 30), ("西安", None, 7)]),
        ('"北京";"BEI JING"\n"沪";"HU"\n', [("北京", None, None), ("沪", None, None)]),
        ("bei jing\t北京\nhu\t沪\n", [("北京", None, None), ("沪", None, None)]),
        ("张三 zhang san PER\n李 PER\n", [("张三", "PER", None), ("李", "PER", None)]),
        ("北京 bei jing ns\n上海 ns\n", [("北京", "ns", None), ("上海", "ns", None)]),
    ],
)
def test_dictionaries_of_other_tools(read_list, caplog, text, expected):
    assert get_fields(read_list(text)) == expected
    assert not get_warnings(caplog)


def test_separators_inside_words_are_not_labels(read_list, caplog):
    words = ["TCP/IP", "千米/h", "w/v", "和/或", "哈利波特：魔法石", "Re:zero", "https://example.org/a", "北京"]
    assert get_fields(read_list("\n".join(words))) == [(word, None, None) for word in words]
    assert not get_warnings(caplog)
    assert get_fields(read_list("北京\n卡拉/OK"))[1] == ("卡拉/OK", None, None)
    assert "line 2: 'OK' is read as part of the word" in get_warnings(caplog)[0]


@pytest.mark.parametrize(
    ("format", "text", "expected"),
    [
        ("lines", "word\n小米 14\n北京/LOC", [("word", None, None), ("小米 14", None, None), ("北京/LOC", None, None)]),
        ("csv", "小米 14\n北京,LOC", [("小米 14", None, None), ("北京", "LOC", None)]),
        ("csv", "label;word\nLOC;北京", [("北京", "LOC", None)]),
        ("tsv", "小米 14\n北京,LOC", [("小米 14", None, None), ("北京,LOC", None, None)]),
        ("jieba", "北京\n上海\niPhone 15", [("北京", None, None), ("上海", None, None), ("iPhone", None, 15)]),
        ("hanlp", "封装 v 12 vn 5", [("封装", "v", 12), ("封装", "vn", 5)]),
        ("lac", "卡拉/OK\n落 阳", [("卡拉", "OK", None), ("落", None, None), ("阳", None, None)]),
        ("sogou", "沪 hu", [("沪", None, None)]),
    ],
)
def test_format_overrides_detection(tmp_path, caplog, format, text, expected):
    (tmp_path / "words").write_text(text, encoding="utf-8")
    assert get_fields(read_word_list(tmp_path / "words", format=format)) == expected
    assert not get_warnings(caplog)


def test_unknown_format_raises():
    with pytest.raises(InputError, match="format must be one of lines, csv, .*not 'rime'"):
        parse_word_list("北京", format="rime")


def save_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(f"表{index}")
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_workbook(tmp_path):
    rows = [
        ["地名表"],
        [],
        ["词频", "类型", "词语"],
        [30, "LOC", "北京"],
        [],
        [7.0, None, 'New "York"'],
        [1, "ORG", 110],
    ]
    expected = [("北京", "LOC", 30, 4), ('New "York"', None, 7, 6), ("110", "ORG", 1, 7)]
    assert read_word_list(save_workbook(tmp_path / "words.xlsx", rows)) == expected
    path = save_workbook(tmp_path / "words.xlsx", [["小米 14"], [None], ["北京,LOC"]])
    assert read_word_list(path) == [("小米 14", None, None, 1), ("北京,LOC", None, None, 3)]


def test_invalid_workbook_raises(tmp_path, monkeypatch):
    path = save_workbook(tmp_path / "words.xlsx", [["北京"]], [["上海"]])
    with pytest.raises(InputError, match=r"several sheets have content \(表0, 表1\)"):
        read_word_list(path)
    monkeypatch.setattr("lebert.files_lebert.MAX_BYTES", path.stat().st_size)
    with pytest.raises(InputError, match="more than the limit .* after decompression"):
        read_word_list(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="words.xlsx: cannot be read as an .xlsx workbook"):
        read_word_list(path)


def test_an_oversized_word_list_is_refused(tmp_path):
    with (tmp_path / "words.txt").open("wb") as file:
        file.truncate(64 * 2**20 + 1)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_word_list(tmp_path / "words.txt")
