"""Measure whom prediction sets help, by letting a decision maker use them."""

from fair_mapie.substantive._analysis import analyze_study
from fair_mapie.substantive._display import StudyDisplay
from fair_mapie.substantive._llm import LLMDecisionMaker
from fair_mapie.substantive._local import LocalModelDecisionMaker
from fair_mapie.substantive._protocol import DecisionMaker, Question
from fair_mapie.substantive._result import StudyResult
from fair_mapie.substantive._simulated import SimulatedDecisionMaker
from fair_mapie.substantive._study import count_requests, run_study

__all__ = [
    "DecisionMaker",
    "LLMDecisionMaker",
    "LocalModelDecisionMaker",
    "Question",
    "SimulatedDecisionMaker",
    "StudyDisplay",
    "StudyResult",
    "analyze_study",
    "count_requests",
    "run_study",
]
