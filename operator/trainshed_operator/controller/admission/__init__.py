"""The order of the jobs that wait for the same room. All else in the controller sees one job."""
