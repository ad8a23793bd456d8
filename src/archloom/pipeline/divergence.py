"""Trying the final training again, more gently, when it diverges."""

from collections.abc import Callable

from archloom.errors import DivergedError
from archloom.progress import say
from archloom.runs.ledger import Ledger
from archloom.runs.result import FINAL
from archloom.training.recipes import Recipe

_RATE_SHARES = (1, 0.2, 0.2)  # of the learning rate, for each attempt
ATTEMPTS = len(_RATE_SHARES)


def divergences(ledger: Ledger) -> list[bool]:
    """The journal's list, with an entry for each attempt that diverged."""
    return ledger.decided.remember("divergences", list)


def train_until_stable(train: Callable[[Recipe], None], recipe: Recipe, ledger: Ledger) -> bool:
    """Returns whether an attempt came to its end."""
    failures = divergences(ledger)
    while len(failures) < ATTEMPTS:
        try:
            train(recipe.replace(learning_rate=recipe.learning_rate * _RATE_SHARES[len(failures)]))
        except DivergedError:
            say("Training diverged; going back to earlier weights.")
            if failures:  # the checkpoint itself may be past saving
                ledger.folder.checkpoint(FINAL).unlink(missing_ok=True)
            failures.append(True)
            ledger.record()
        else:
            return True
    return False
