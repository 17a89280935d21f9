from pathlib import Path

import pytest

from longfold.data.documents.extraction import extract_text

TURNS = "Ann Lee: it is late\nBo: sorry"
FILES = {
    "teams.vtt": "WEBVTT\n\n0:0:0.0 --> 0:0:2.50\n<v Ann Lee>it is late</v>\n\n"
    "0:0:3.120 --> 0:0:4.7\n<v Bo>sorry</v>",
    "named.vtt": "WEBVTT\n\nSTYLE\n::cue {color: red}\n\n3f-a1/7-0\n00:00.000 --> 00:02.000\n"
    "<v.loud Ann Lee>it is\nlate</v>\n\nNOTE not\nshown\n\n3f-a1/8-0\n00:03.000 --> 00:04.000\n"
    "<v Bo>sorry</v>\n",
    "zoom.vtt": "WEBVTT\r\n\r\n1\r\n00:00:00.000 --> 00:00:02.000\r\nAnn Lee: it is late\r\n\r\n"
    "2\r\n00:00:03.000 --> 00:00:04.000\r\nBo: sorry\r\n",
    "one-cue.vtt": "WEBVTT\n00:00.000 --> 00:02.000\n<v Ann Lee>it is late <v Bo>sorry",
    "styled.srt": '\n1\n00:00:00,000 --> 00:00:02,000 X1:4\n{\\an8}<font color="red">'
    "Ann Lee:</font> it is late\n2\n00:00:03.000-->00:00:04.000\nBo: sorry",
    "spaced.srt": "1\r\r\n00:00:00,000 --> 00:00:02,000\r\r\nAnn Lee: it is late\r\r\n\r\r\n"
    "2\r\r\n00:00:03,000 --> 00:00:04,000\r\r\nBo: sorry",
    "youtube.sbv": "0:00:00.000,0:00:02.000\nAnn Lee: it is late\n\n"
    "0:00:03.000,0:00:04.000\nBo: sorry",
}


def read_cues(*cues):
    content = "WEBVTT\n" + "".join(f"\n00:01.000 --> 00:02.000\n{cue}\n" for cue in cues)
    return extract_text(Path("a.vtt"), "utf-8", content.encode()).text


@pytest.mark.parametrize("name", FILES)
def test_captions_from_each_program_give_same_turns(name):
    result = extract_text(Path(name), "utf-8", FILES[name].encode("utf-16"))
    assert (result.text, result.problem) == (TURNS, None)


def test_captions_rolling_lines_are_read_once():
    cues = [" \nit<00:00:00.500><c> is</c>", "it is\n ", "it is\nvery<c> late</c>", "very late\n "]
    assert read_cues(*cues) == "it is very late"


def test_captions_repeated_speech_and_angle_brackets_are_kept():
    assert read_cues("No.", "No.", "2024", "1 < 2 &amp; 3 > 2") == "No.\nNo.\n2024\n1 < 2 & 3 > 2"
