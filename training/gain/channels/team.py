from training.gain.answers import CheckedAnswers as Answers  # SHIM
from training.gain.answers import TeamAnswers as Team  # SHIM
