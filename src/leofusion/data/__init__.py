"""The one reader of questions and records, and what tells their rows apart."""

from .questions import QuestionTable, Source, read_questions

__all__ = ["QuestionTable", "Source", "read_questions"]
