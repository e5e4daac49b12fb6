"""Measure whom prediction sets help, by letting a decision maker use them."""

from fair_mapie.substantive._analysis.analyze import analyze_study
from fair_mapie.substantive._analysis.display import StudyDisplay
from fair_mapie.substantive._analysis.result import StudyComparison, StudyResult
from fair_mapie.substantive._decision_makers.llm import LLMDecisionMaker
from fair_mapie.substantive._decision_makers.local import LocalModelDecisionMaker
from fair_mapie.substantive._decision_makers.protocol import DecisionMaker, Question
from fair_mapie.substantive._decision_makers.simulated import SimulatedDecisionMaker
from fair_mapie.substantive._running.benefit import BenefitScorer, benefit_scorers
from fair_mapie.substantive._running.study import count_requests, run_study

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
