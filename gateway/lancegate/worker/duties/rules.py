"""Keeps what masks and row filters need to follow their columns."""

from django.conf import settings

from lancegate.door import rule_findings
from lancegate.worker.duties import Duty

duties = [Duty("column lineage", settings.HEALTH_SECONDS, rule_findings.follow_new_tables)]
