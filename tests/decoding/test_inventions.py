import pytest

from dgcn_jax.decoding.editing import Word, text_of
from dgcn_jax.decoding.inventions import without_inventions
from dgcn_jax.text.facts import Grounding
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.values import NO_FACTS, Facts

TOKENIZER = Subwords.learn(["A boat"], min_count=1)
CAPTIONS = "A boy on a BMX bike in Bergen in 1987.", "Fishing boats with Ada Obi, 1955."
ARCHIVE = Grounding.learn(TOKENIZER, [([text], NO_FACTS) for text in CAPTIONS])
JANE = Facts(people="Okafor, Jane", place="Olsby Bay, Norway", date="1987-06-02")


def kept(caption, facts=NO_FACTS, grounding=ARCHIVE, given=0):
    return text_of(without_inventions(list(map(Word, caption.split())), grounding, facts, given))


@pytest.mark.parametrize(
    "caption",
    [
        "A boat sails in Bergen in 1987.",
        "A boat sails, Bergen, 1987.",
        "A boat sails in Bergen, Norway, c. 1987.",
        "A boat sails. Bergen, 1987.",
        "A boat sails (Bergen, 1987).",
        "A boat sails near St. Ives in the early 1980s.",
        "A boat sails in Bergen in 19 87.",
        "A boat sails in '87.",
        "A boat sails in the 80s.",
        "A boat sails in 198.",
        "A boat sails on 2 June 1987.",
        "A boat sails on June 2nd, 1987.",
        "A boat sails in the summer of 1987.",
        "A boat sails, photographed in 1950-1955.",
        "A boat sails – Bergen 1987.",
        "A boat sails with Anna van der Berg and Tom Lee.",
        "A boat sails, Winter 1987.",
        "In 1987, a boat sails.",
        "Bergen, 1987: A boat sails.",
        "A Bergen boat sails.",
        "A 1965 boat sails.",
        "In 1987 a boat sails.",
        "A boat, Havørn, sails.",
        "A boat in Bergen sails.",
        "A boat named Havørn sails.",
        "A boat sails. Keywords: sea, harbour",
        "A boat sails; Keywords: sea; Date: 1987;",
        "People: Jane; A boat sails.",
        "Title: A boat sails.",
    ],
)
def test_with_no_facts_a_whole_sentence_is_left(caption):
    assert kept(caption) == "A boat sails."


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("Jane Okafor rows at Olsby Bay on 2 June 1987.", None),
        ("Jane rows in Norway in the 1980s.", None),
        ("Jane Okafor rows, Olsby Bay, 02.06.1987.", None),
        ("Jane Okaford rows at Olsbury Bay in 1978.", "Jane Okafor rows at Olsby Bay in 1987."),
        ("Jane Smith rows on 3 July 1987.", "Jane Okafor rows in 1987."),
        ("Jane Okafor rows on 6 June 1987.", "Jane Okafor rows in 1987."),
        ("Jane Norway rows.", "Jane Okafor rows."),
        ("Jane Okafor and Tom Lee row.", "Jane Okafor and someone row."),
        ("Ada Obi and Tom Lee row in 1987.", "Two people row in 1987."),
        ("A dog sits with Tom and Jane.", "A dog sits with Jane."),
        ("A dog licks Tom in 1987 in 1990.", "A dog licks someone in 1987."),
        ("A cat eats Tom's fish at Bergen harbour.", "A cat eats the fish at the harbour."),
        ("Jane holds her daughter Ada.", "Jane holds her daughter."),
        ("Boats lie in Bergen in 1987.", "Boats lie in 1987."),
    ],
)
def test_the_facts_stay_and_are_mended(written, wanted):
    assert kept(written, JANE) == (wanted or written)


def test_a_first_word_may_be_a_name_only_where_names_were_subjects():
    named = Grounding.learn(TOKENIZER, [(["Ada rows in a boat."], Facts(people="Ada"))])
    assert kept("Ada sits on a wall.", grounding=named) == "Someone sits on a wall."
    assert kept("A young Ada sits on a wall.", grounding=named) == "Someone sits on a wall."
    assert kept("Snow lies on a wall.") == "Snow lies on a wall."


def test_a_place_that_begins_a_later_sentence_goes_too():
    assert kept("A boat. Bergen in 1987.", Facts(date="1987")) == "A boat. In 1987."


def test_a_vague_date_gives_no_exact_year():
    assert kept("A boat in 1985.", Facts(date="1980s")) == "A boat."
    assert kept("A boat in 1980.", Facts(date="1980s")) == "A boat."
    assert kept("A boat in the 1980s.", Facts(date="1980s")) == "A boat in the 1980s."


@pytest.mark.parametrize(
    "caption",
    [
        "Fishing boats and 2 dogs on a BMX track at Christmas.",
        'A woman in her 20s in a T-shirt holds a sign that says "Visit Bergen 1987".',
        "A German Shepherd catches his Frisbee.",
        "A shirt that says ADHD.",
        "A runner with the number 2008 wins the 1500m race.",
    ],
)
def test_what_is_no_name_stays(caption):
    assert kept(caption) == caption


@pytest.mark.parametrize(
    "caption",
    [
        "A black sofa with oak legs, 1800 mm wide.",
        "A table of 1800 x 2000, and a rug of 1600 × 2000.",
        "A 2000-piece puzzle on a 1800 mm table.",
        "A box of 2000 puzzle pieces.",
        "A crowd of about 2000 people.",
        "A cake is cut in 2.",
        "A runner comes in 22nd.",
        "A linen shirt with short sleeves in Navy.",
        "A linen shirt in Olive and Dark Green.",
        "A sign written in Chinese.",
    ],
)
def test_amounts_colours_and_languages_stay(caption):
    for taught in (caption, "A dog runs on the grass.", "Ada Obi rows in Bergen in 1987."):
        grounding = Grounding.learn(TOKENIZER, [([taught], NO_FACTS)] * 6)
        assert kept(caption, Facts(date="1987"), grounding) == caption


def test_a_place_and_a_year_that_every_caption_has_still_go():
    caption = "A boat sails in Bergen, 1987."
    archive = Grounding.learn(TOKENIZER, [([caption], NO_FACTS)] * 100)
    assert kept(caption, grounding=archive) == "A boat sails."
    assert kept("In 1987 boats lay in Bethnal Green.", grounding=archive) == "Boats lay."
    assert kept("A boat in 1987 $5 a ride.", grounding=archive) == "A boat $5 a ride."


def test_a_name_that_any_photos_facts_have_is_never_learned():
    caption = "A boy plays with Anna."
    photos = [([caption], Facts(people="Anna"))] * 7 + [([caption], NO_FACTS)] * 14
    grounding = Grounding.learn(TOKENIZER, photos)
    assert kept(caption, Facts(people="Tom"), grounding) == "A boy plays."
    assert kept("A boy plays with Olive.", Facts(people="Tom"), grounding) == "A boy plays."
    assert kept(caption, Facts(people="Anna"), grounding) == caption


def test_the_users_own_first_words_stay():
    assert kept("Tom Lee in 1950 rows in Bergen.", given=4) == "Tom Lee in 1950 rows."


def test_captions_with_no_names_lose_only_places_and_years():
    plain = Grounding.learn(TOKENIZER, [(["A dog runs on the grass."], NO_FACTS)])
    caption = "Golden Retrievers play Frisbee with a German Shepherd"
    assert kept(f"{caption} in New York in 2008 .", grounding=plain).rstrip(" .") == caption


def test_german_keeps_its_nouns():
    german = Grounding.learn(TOKENIZER, [(["Ein Boot liegt in der Bucht."], NO_FACTS)])
    caption = "Ein Hund spielt mit einem Ball"
    assert kept(f"{caption} im Jahr 1987.", grounding=german) == f"{caption}."


def test_a_name_that_recurs_is_learned_but_a_place_is_not():
    photos = [(["A garden with Rex asleep in Bergen."], NO_FACTS)] * 5
    caption = "A sofa with Rex asleep in Bergen."
    assert kept(caption, grounding=Grounding.learn(TOKENIZER, photos)) == "A sofa with Rex asleep."
    assert "Rex" not in kept(caption, grounding=Grounding.learn(TOKENIZER, photos[:4]))


def test_a_label_stays_if_the_captions_have_it():
    labelled = Grounding.learn(TOKENIZER, [(["A boat on the sea. Place: Oslo"], Facts("", "Oslo"))])
    assert kept("A cat. Place: Voss", Facts(place="Voss"), labelled) == "A cat. Place: Voss"
