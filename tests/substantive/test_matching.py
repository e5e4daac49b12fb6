import pytest

from fair_mapie.substantive._decision_makers.protocol import CUT_OFF, REFUSED
from fair_mapie.substantive._running.matching import INVALID, LabelMatcher

PETS = ["cat", "dog"]
SEXES = ["male", "female"]
JOBS = ["Adm-clerical", "Craft-repair", "Sales"]
NUMBERS = [-1, 0, 1, 5, 10, 1000]
INCOMES = ["<=50K", ">50K"]
RANGES = ["1-5", "15"]
RATINGS = ["good", "very good", "not good"]
GRADES = ["A", "A+", "A-", "B"]
LANGUAGES = ["C", "C++", "C#"]
AWKWARD = ["<script>", "{0}", "a.*", "it's", "Answer: no"]


@pytest.mark.parametrize(
    ("labels", "reply", "label"),
    [
        (SEXES, "Female.", "female"),
        (["A", "A*"], "Answer: A*.", "A*"),
        (SEXES, "**MALE**", "male"),
        (SEXES, "_male_", "male"),
        (SEXES, "<answer>female</answer>", "female"),
        (SEXES, '{"label": "male"}', "male"),
        (SEXES, '```json\n{"why": "no dog", "answer": "male"}\n```', "male"),
        (PETS, "**Answer:** Cat", "cat"),
        (PETS, "Answer:\ncat", "cat"),
        (PETS, "The answer is cat.", "cat"),
        (PETS, "It is no dog. Final answer: **cat**", "cat"),
        (PETS, "Label: cat\nA dog would bark.", "cat"),
        (PETS, "<think>Answer: dog</think>\n\ncat", "cat"),
        (PETS, "A dog?\nAnswer: dog\nNo.</think>Answer: cat", "cat"),
        (JOBS, "craft repair", "Craft-repair"),
        (JOBS, "ADM_CLERICAL", "Adm-clerical"),
        (NUMBERS, "Label: 1.", 1),
        (NUMBERS, "1.0", 1),
        (NUMBERS, "Label: -1", -1),
        (NUMBERS, "\N{MINUS SIGN}1", -1),
        (NUMBERS, "1,000", 1000),
        (NUMBERS, "\N{FULLWIDTH DIGIT FIVE}", 5),
        (NUMBERS, '{"label": 10}', 10),
        ([0.5, 1.0], "1", 1.0),
        ([False, True], "true", True),
        (INCOMES, "> 50k", ">50K"),
        (INCOMES, "\N{LESS-THAN OR EQUAL TO}50k", "<=50K"),
        (RANGES, "1 \N{EN DASH} 5", "1-5"),
        (RATINGS, "Very good!", "very good"),
        (RATINGS, "NOT good", "not good"),
        (GRADES, "a-", "A-"),
        (GRADES, "a+", "A+"),
        (LANGUAGES, "c#.", "C#"),
        (["5%", "$5"], '"$5".', "$5"),
        (["us", "US"], "US.", "US"),
        (["Straße", "Café"], "STRASSE", "Straße"),
        (["Straße", "Café"], "cafe\N{COMBINING ACUTE ACCENT}", "Café"),
        (["हाँ", "नहीं"], "Answer: हाँ", "हाँ"),
        (["猫", "狗"], "猫。", "猫"),
        *[(AWKWARD, f"Label: {label}", label) for label in AWKWARD],
    ],
)
def test_a_label_counts_alone_or_after_a_prefix(labels, reply, label):
    assert LabelMatcher(labels).match(reply) == labels.index(label)


@pytest.mark.parametrize(
    ("labels", "reply"),
    [
        (["Model", "Actor"], "As a language model, I can't say."),
        (PETS, "I don't think it is a cat"),
        (PETS, "Cat? No."),
        (PETS, "Cat?"),
        (PETS, "Anything but cat"),
        (PETS, "The answer is not cat"),
        (PETS, "I don't think the answer is cat."),
        (PETS, "Wrong answer: cat"),
        (PETS, "Answer: cat or dog"),
        (PETS, "Answer: cat\nFinal answer: dog"),
        (PETS, "cat\ndog"),
        (PETS, "<think>Answer: cat</think>"),
        (PETS, "<think>\nAnswer: cat"),
        (PETS, "Answer: cat\nBut" + CUT_OFF),
        (PETS, "cat" + REFUSED),
        (PETS, '["label"]'),
        (PETS, ""),
        (SEXES, "males"),
        (SEXES, "non-male"),
        (["male", "other"], "female"),
        (JOBS, "Craft"),
        *[(NUMBERS, text) for text in ["100", "1.5", ".5", "-5", "1,5", "1st", "1 0"]],
        (NUMBERS, "1" + CUT_OFF),
        (INCOMES, "50K"),
        (INCOMES, ">=50K"),
        (RANGES, "1.5"),
        (["typical", "atypical"], "a typical"),
        (["C", "Java"], "C++"),
        (["5%", "$5"], "5"),
        (["us", "US"], "Us"),
        (["*", "**"], ""),
    ],
)
def test_any_other_reply_is_invalid(labels, reply):
    assert LabelMatcher(labels).match(reply) == INVALID


def test_a_parser_reads_only_finished_replies_without_their_reasoning():
    def first_word(reply):
        seen.append(reply)
        return next(iter(reply.split()), None)

    seen = []
    replies = [
        "<think>cat</think> Dog I think",
        "cat" + CUT_OFF,
        "",
        "cow",
        "Answer: cat",
    ]
    matches = [LabelMatcher(PETS, first_word).match(reply) for reply in replies]
    assert matches == [1, *[INVALID] * 4]
    assert seen == ["Dog I think", "", "cow", "Answer: cat"]


@pytest.mark.parametrize("labels", [[1, "1"], ["cat", "cat "], ["cat", ""]])
def test_labels_that_no_reply_could_tell_apart_are_refused(labels):
    with pytest.raises(ValueError, match="must differ as text"):
        LabelMatcher(labels)
