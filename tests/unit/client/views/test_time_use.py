from tests.unit.client.views.test_views import NOW, ago, job
from trainshed_client.views import details, time_use

RECORD = {
    "stage": "Training",
    "since": ago(3600),
    "seconds": {"Queueing": 300, "StartUp": 42.5, "Training": 3240, "Recovery": 17.5},
    "saveSeconds": 240,
}
GOODPUT = {"productiveSeconds": 6300, "lostSeconds": 25, "waitingSeconds": 180, "time": ago(0)}
GOODPUT["elapsedSeconds"] = 6900


def test_describe_divides_the_time():
    lines = details.describe(job(state="Running", timeUse=RECORD, goodput=GOODPUT), [], NOW)
    assert "\n".join(lines[lines.index("Where the time went:") + 1 :]) == (
        """\
  Queueing                                  5m    4.2%
  Start-up                               42.5s    0.6%
  Steps                                  1h42m   85.0%
  Saves                                     4m    3.3%
  Waiting for slow ranks                    3m    2.5%
  Recovery                               17.5s    0.2%
  Repeated work                          25.0s    0.3%
  Other, such as evaluation or stalls    4m35s    3.8%
  Total                                     2h  100.0%"""
    )


def test_a_job_without_steps_to_see_shows_no_part_of_them_and_its_time_stops_at_its_end():
    ended = job(state="Finished", timeUse=RECORD, completionTime=ago(3600))
    assert [line.split("  ")[0] for line in time_use.table(ended, NOW)] == [
        *("Queueing", "Start-up", "Recovery", "Running, with no steps seen", "Total")
    ]
    assert time_use.table(ended, NOW)[-1].split() == ["Total", "1h", "100.0%"]
