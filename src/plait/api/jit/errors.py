"""What a variant needs to turn a failure of its plan into the plain function's exception."""

from dataclasses import dataclass

from plait.frontends.traced.trace import Exceptions
from plait.runtime.failures import record_of


@dataclass(frozen=True)
class Errors:
    can_replay: bool  # its plan changes nothing outside itself
    only_writes: bool  # or nothing but arrays
    must_replay: bool  # even for a `raise`: changes to objects, or an earlier error, may be missing
    exceptions: Exceptions

    def exception_for(self, error: BaseException) -> BaseException | None:
        """What the `raise` statement that failed would have raised, if the error tells enough."""
        if (record := record_of(error)) is None:
            return None
        failure, *numbers = record
        make = self.exceptions.get((failure.origin, failure.template))
        return make(*numbers) if make else None
