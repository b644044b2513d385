"""What is said about a dump that differs."""

from dataclasses import dataclass

ENOUGH_VALUES = 8  # that differ, for a pattern in them not to be put down to chance


@dataclass(frozen=True)
class Explanation:
    cause: str  # one of those in docs/diff.md
    reproduced: bool  # whether making this mistake on the desktop gives the dump's values
    text: str


@dataclass(frozen=True)
class Mistake:
    """One that can be made on the desktop too."""

    cause: str
    claim: str  # a clause, in lower case
    remedy: str

    def established(self) -> Explanation:
        return Explanation(self.cause, True, f"{self.claim[0].upper()}{self.claim[1:]}. {self.remedy}")

    def possible(self, doubt: str) -> Explanation:
        """It gives the dump's values, but that proves too little to act on."""
        text = f"It may be that {self.claim}. That gives the dump's values, but {doubt}."
        # Another arithmetic matches this dump, whatever the device has.
        advice = self.remedy if self.cause == "arithmetic" else "Dump more tensors or more runs, to tell."
        return Explanation(self.cause, True, f"{text} {advice}")
