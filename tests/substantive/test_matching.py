import pytest

from fair_mapie.substantive._matching import CUT_OFF, INVALID, LabelMatcher

SEXES = ["male", "female"]
JOBS = ["Adm-clerical", "Craft-repair", "Sales"]
NUMBERS = [-1, 0, 1, 5, 10, 1000]
INCOMES = ["<=50K", ">50K"]
RANGES = ["1-5", "15", "$10,000-$20,000"]
RATINGS = ["good", "very good", "not good"]
GRADES = ["A", "A+", "A-", "B"]
LANGUAGES = ["C", "C++", "C#"]
HOSTILE = ["<script>", "{0}", "a.*", "it's"]


@pytest.mark.parametrize(
    ("labels", "reply", "label"),
    [
        (SEXES, "Female.", "female"),
        (SEXES, "Probably not. Male.", "male"),
        (GRADES, "A is correct", "A"),
        (SEXES, "**MALE**", "male"),
        (SEXES, "_male_", "male"),
        (SEXES, "<answer>female</answer>", "female"),
        (SEXES, '{"label": "male"}', "male"),
        (SEXES, "Female. I am sure: female!", "female"),
        (SEXES, "fe-male", "female"),
        (JOBS, "craft repair", "Craft-repair"),
        (JOBS, "ADM_CLERICAL", "Adm-clerical"),
        (JOBS, "AdmClerical", "Adm-clerical"),
        (JOBS, "Occupation:\n- sales", "Sales"),
        (NUMBERS, "It is 10.", 10),
        (NUMBERS, "Label: 1.", 1),
        (NUMBERS, "1.0", 1),
        (NUMBERS, "Label: -1", -1),
        (NUMBERS, "\N{MINUS SIGN}1", -1),
        (NUMBERS, "1,000", 1000),
        (NUMBERS, "\N{FULLWIDTH DIGIT FIVE}", 5),
        ([0.5, 1.0], "Label 1", 1.0),
        ([False, True], "true", True),
        (INCOMES, "Income: > 50k", ">50K"),
        (INCOMES, "\N{LESS-THAN OR EQUAL TO}50k", "<=50K"),
        (RANGES, "1 \N{EN DASH} 5", "1-5"),
        (RANGES, "10000 - 20000", "$10,000-$20,000"),
        (RATINGS, "Very good!", "very good"),
        (RATINGS, "It is NOT good", "not good"),
        (GRADES, "grade: a-", "A-"),
        (GRADES, "(a)", "A"),
        (GRADES, "a+", "A+"),
        (LANGUAGES, "c++", "C++"),
        (LANGUAGES, "It is c#.", "C#"),
        (["typical", "atypical"], "This is a typical case", "typical"),
        (["5%", "$5"], '"$5".', "$5"),
        (["$", "$$"], "Price: $$", "$$"),
        (["Straße", "Café"], "STRASSE", "Straße"),
        (["Straße", "Café"], "cafe\N{COMBINING ACUTE ACCENT}", "Café"),
        (["हाँ", "नहीं"], "उत्तर: हाँ", "हाँ"),
        (["猫", "狗"], "猫。", "猫"),
        (["yes", "no"], "No, it isn't.", "no"),
        *[(HOSTILE, f"Label: {label}", label) for label in HOSTILE],
    ],
)
def test_a_reply_names_its_label(labels, reply, label):
    assert LabelMatcher(labels).match(reply) == labels.index(label)


@pytest.mark.parametrize(
    ("labels", "reply"),
    [
        (SEXES, ""),
        (SEXES, "I can't tell."),
        (SEXES, "male or female"),
        (SEXES, "male/female"),
        (SEXES, "males"),
        (SEXES, "Not male"),
        (SEXES, "It isn't a male"),
        (SEXES, "non-male"),
        (["male", "other"], "female"),
        (["employed", "retired"], "self-employed"),
        (JOBS, "Craft"),
        *[(NUMBERS, text) for text in ["100", "1.5", ".5", "-5", "1,5", "1st", "B1"]],
        (NUMBERS, "1" + CUT_OFF),
        (INCOMES, "50K"),
        (INCOMES, ">=50K"),
        (RANGES, "1.5"),
        (RATINGS, "good, or very good"),
        (GRADES, "That is a hard one"),
        (GRADES, "A or B"),
        (["C", "Java"], "C++"),
        (["5%", "$5"], "5"),
        (["yes", "no"], "I have no idea"),
        (["हाँ", "नहीं"], "हो"),
    ],
)
def test_a_reply_with_no_label_or_several_is_invalid(labels, reply):
    assert LabelMatcher(labels).match(reply) == INVALID


@pytest.mark.parametrize("labels", [[1, "1"], ["cat", "cat "], ["cat", ""]])
def test_labels_that_no_reply_could_tell_apart_are_refused(labels):
    with pytest.raises(ValueError, match="must differ as text"):
        LabelMatcher(labels)


@pytest.mark.parametrize(
    "reply", ["Anything but male", "everyone except a male", "Other than male."]
)
def test_an_excluded_label_is_not_the_answer(reply):
    assert LabelMatcher(SEXES).match(reply) == INVALID
