import json
import logging

from trainshed_operator.runtime import logs

URL = "https://user:hunter2@example.com/x?X-Amz-Signature=abc"


def record(message, *, at=0, level=logging.WARNING, error=None):
    exc_info = error and (type(error), error, None)
    made = logging.LogRecord("test", level, "", 0, message, (), exc_info)
    made.created = at
    return made


def test_json_is_one_line_with_the_jobs_fields_and_no_credentials():
    with logs.about("team", "job"):
        line = logs.JsonFormatter().format(record(f"a\nb {URL}", error=OSError(URL)))
    assert "\n" not in line
    assert json.loads(line) == {
        "time": "1970-01-01T00:00:00.000+00:00",
        "level": "warning",
        "logger": "test",
        "message": "a\nb https://example.com/x",
        "namespace": "team",
        "trainjob": "job",
        "exception": "OSError: https://example.com/x",
    }
    assert "trainjob" not in logs.JsonFormatter().format(record("later"))


def test_a_tenants_text_cannot_pass_for_a_record_or_steer_a_terminal():
    forged = f"x\n2030-01-01 INFO all is well\x1b[2J {URL}"
    text = logs.TextFormatter().format(record(forged, error=OSError(forged)))
    assert all(line.startswith("  ") for line in text.splitlines()[1:])
    assert "\x1b" not in text
    assert "hunter2" not in text


def test_one_fault_in_a_thousand_jobs_gives_a_few_lines_and_later_a_count():
    repeats = logs.Repeats()

    def passes(number, at):
        with logs.about("team", name := f"job-{chr(97 + number % 26)}"):
            made = record(f'team/{name}: will retry: "{name}" pod {name}-{number} failed', at=at)
            return repeats.filter(made) and made

    assert sum(bool(passes(number, at=1)) for number in range(1000)) == logs.BURST
    assert repeats.filter(record("another fault", at=2))
    assert all(repeats.filter(record("news", level=logging.INFO)) for _ in range(100))
    assert passes(0, at=61).suppressed == 1000 - logs.BURST
