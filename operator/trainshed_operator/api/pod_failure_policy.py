"""Exit codes that are final or retryable. The names are those of a Job's `podFailurePolicy`."""

from typing import Annotated, Literal

from pydantic import Field

from trainshed_operator.api.model import Model


class OnExitCodes(Model):
    container_name: str | None = Field(None, min_length=1, max_length=63)
    """Only this container's exit codes: trainer for the workers', or the name of an init container
    or a sidecar. All of them if unset."""
    operator: Literal["In", "NotIn"]
    """Whether the rule is for the codes in values (In), or for all others (NotIn)."""
    values: list[Annotated[int, Field(ge=0, le=255)]] = Field(min_length=1, max_length=255)
    """Exit codes. An exception is 1, and a signal is 128 plus its number."""


class PodFailurePolicyRule(Model):
    action: Literal["FailJob", "Ignore", "Count"]
    """FailJob ends the job at once, Ignore restarts it and spends no budget, and Count does what no
    rule would."""
    on_exit_codes: OnExitCodes
    """The exit codes that the rule is for."""


class PodFailurePolicy(Model):
    rules: list[PodFailurePolicyRule] = Field(max_length=20)
    """The first rule that matches the root cause's exit code decides."""

    def match(self, container: str | None, code: int | None) -> tuple[int, str] | None:
        """The deciding rule's index and action."""
        for index, rule in enumerate(self.rules if code else ()):
            wanted = rule.on_exit_codes
            is_meant = (code in wanted.values) == (wanted.operator == "In")
            if is_meant and wanted.container_name in (None, container):
                return index, rule.action
        return None
