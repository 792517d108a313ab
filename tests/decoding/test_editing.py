import math

import pytest

from dgcn_jax.decoding.editing import (
    Word,
    confidence,
    misread,
    text_of,
    whole_part,
    without_doubtful,
    without_loops,
)


def words(text, probability=0.3):
    """A word that begins with ~ is doubtful."""
    return [
        Word(word.removeprefix("~"), math.log(probability), is_doubtful=word[0] == "~")
        for word in text.split()
    ]


@pytest.mark.parametrize(
    ("cut", "whole"),
    [
        ("A dog runs. It has a red coll", "A dog runs."),
        ("A boat lies at St. Ives with a crew of 1", "A boat lies at St. Ives."),
        ("A chart of sales, with a peak of 3.", "A chart of sales."),
        ("A cat sits on a mat, and a dog li", "A cat sits on a mat."),
        ("A man in a hat holds a black and wh", "A man."),
        ("A cat sleeps in a box filled with sh", "A cat sleeps in a box."),
        ('A sign on a wall that says "Closed. Back in 1', "A sign on a wall."),
        ('A sign says "Stop," while a car dri', 'A sign says "Stop".'),
        ("a man is riding a bike on a", "a man is riding a bike"),
        ('A 12" pie is hot. It has ham. The pla', 'A 12" pie is hot. It has ham.'),
        ("The cat sleeps next t", "The cat sleeps."),
        ("a man rides a big", "a man rides"),
        ("Ein Hund läuft, während ein Ki", "Ein Hund läuft."),
        ("Supercalifra", "Supercalifra"),
    ],
)
def test_a_cut_caption_ends_at_its_last_whole_sentence_or_clause(cut, whole):
    assert text_of(whole_part(words(cut), 1)) == whole


def test_the_words_that_the_user_asked_for_stay():
    assert text_of(whole_part(words("A dog in snow runs very fa"), 4)) == "A dog in snow runs very."
    assert text_of(without_loops(words("a very very big big dog"), 3)) == "a very very big dog"


@pytest.mark.parametrize(
    ("loop", "once"),
    [
        ("a large large plane", "a large plane"),
        ("A dog on a bench on a bench on a bench.", "A dog on a bench."),
        ('A bus marked "to 역 역 역".', 'A bus marked "to 역".'),
        ("a big big big big dog", "a big dog"),
    ],
)
def test_of_a_loop_one_turn_stays(loop, once):
    assert text_of(without_loops(words(loop), 0)) == once


@pytest.mark.parametrize(
    ("text", "probability"),
    [
        ("A tuk tuk waits.", 0.95),
        ("Two cats sit side by side by a window.", 0.3),
        ('A card says "buy now buy now".', 0.9),
        ("A board with 1 0 1 0.", 0.3),
        ("A beach on Bora Bora.", 0.3),
        ("A sign for New York, New York.", 0.3),
        ("a red circle left of a red circle", 0.3),
    ],
)
def test_what_is_meant_twice_stays(text, probability):
    assert text_of(without_loops(words(text, probability), 0)) == text


@pytest.mark.parametrize(
    ("marked", "kept"),
    [
        ("A shed with ~a ~saw, ~axe, and a window.", "A shed with a window."),
        ("A shed with a saw, ~an ~axe, and a window.", "A shed with a saw and a window."),
        ("A desk with a lamp, pens, and ~a ~cup on a tray.", "A desk with a lamp and pens."),
        (
            "Tools, including saws and ~axes, are on a bench.",
            "Tools, including saws, are on a bench.",
        ),
        ("A red kite flies over a hill near ~a ~lake.", "A red kite flies over a hill."),
        (
            'A blue banner that reads "Boat Show ~90% off".',
            'A blue banner that reads "Boat Show…".',
        ),
        ('A banner that reads "Boat Show" and ~"9K off".', 'A banner that reads "Boat Show".'),
        ("A tall old woman with glasses in ~a ~red ~hat is reading.", None),
        ("A small green plant sits on ~a ~shelf.", None),
        (
            "A blue sign that says “Smoking allowed ~here”.",
            "A blue sign that says “Smoking allowed…”.",
        ),
        ('A room with a bed and a sign that says ~"Hi".', "A room with a bed and a sign."),
        (
            "A kitchen with ~a ~stove and a sink, both made of steel.",
            "A kitchen with a sink, both made of steel.",
        ),
        ("A long desk with a laptop as well as ~a ~lamp.", "A long desk with a laptop."),
        ("A young boy in blue with ~a ~bat swings at a ball.", None),
        ("A street with no ~cars, trucks, or people on it.", None),
        ("A boy is in red, while the man on ~a ~bike is in blue.", None),
        ("A red tram with the number ~12 on it is at a stop.", "A red tram is at a stop."),
        ('A room with a bed and a sign that says ~"It is".', "A room with a bed and a sign."),
        ("A dog near ~a ~lake.", None),
    ],
)
def test_what_may_be_false_goes_where_a_whole_statement_is_left(marked, kept):
    assert text_of(without_doubtful(words(marked), 0, 1)) == (kept or marked.replace("~", ""))


def test_a_long_caption_loses_a_doubtful_sentence_but_keeps_two():
    long = words("A dog runs. It has ~a ~hat. It has ~a ~bell.")
    assert text_of(without_doubtful(long, 0, 2)) == "A dog runs. It has a hat."
    assert without_doubtful(long, 9, 2) == long


def test_a_misread_word_that_stays_is_named_and_lowers_the_confidence():
    doubted, sure = words('~A ~book titled "Of the ~Sea".'), words('A book titled "Of the Sea".')
    assert (misread(doubted), misread(sure)) == (("Sea",), ())
    assert 0 < confidence(doubted) < confidence(sure) < confidence(sure[:3]) < 1


def test_a_word_that_comes_three_times_is_a_loop_however_sure_the_model_is():
    looping = words('A bus says "to 역 역 역 역".', 0.99)
    assert text_of(without_loops(looping, 0)) == 'A bus says "to 역".'
