"""Tracks the columns that masks and row filters name, and finds the rules that match no table or column."""

from django.conf import settings

from lancegate.door.people import rule_findings
from lancegate.entrances.worker.periodic_tasks import PeriodicTask

tasks = [PeriodicTask("rules", settings.HEALTH_SECONDS, rule_findings.sweep)]
