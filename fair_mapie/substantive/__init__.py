"""Measure whom prediction sets help, by letting a decision maker use them."""

from fair_mapie.substantive._analysis import analyze_study
from fair_mapie.substantive._benefit import BenefitScorer, benefit_scorers
from fair_mapie.substantive._comparison import StudyComparison
from fair_mapie.substantive._display import StudyDisplay
from fair_mapie.substantive._llm import LLMDecisionMaker
from fair_mapie.substantive._local import LocalModelDecisionMaker
from fair_mapie.substantive._protocol import DecisionMaker, Question
from fair_mapie.substantive._result import StudyResult
from fair_mapie.substantive._simulated import SimulatedDecisionMaker
from fair_mapie.substantive._study import count_requests, run_study

__all__ = [
    "BenefitScorer",
    "DecisionMaker",
    "LLMDecisionMaker",
    "LocalModelDecisionMaker",
    "Question",
    "SimulatedDecisionMaker",
    "StudyComparison",
    "StudyDisplay",
    "StudyResult",
    "analyze_study",
    "benefit_scorers",
    "count_requests",
    "run_study",
]
