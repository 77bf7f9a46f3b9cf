"""Keeps what masks and row filters need to follow their columns, and finds the rules that fit nothing."""

from django.conf import settings

from lancegate.door.people import rule_findings
from lancegate.entrances.worker.periodic_tasks import PeriodicTask

tasks = [PeriodicTask("rules", settings.HEALTH_SECONDS, rule_findings.sweep)]
