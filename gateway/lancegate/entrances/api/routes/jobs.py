from rest_framework import serializers

from lancegate.core.names import TableRef
from lancegate.entrances.api.parsing import Body, Shown, Values
from lancegate.entrances.api.views import OfTableQuery, View, operation
from lancegate.records.jobs.models import State
from lancegate.services.automation import jobs


class NewJob(Body):
    kind = serializers.CharField()
    table = serializers.CharField()
    options = serializers.DictField(default=dict)


class JobsQuery(OfTableQuery):
    kind = serializers.CharField(required=False)
    state = serializers.ChoiceField(State.values, required=False)
    user = serializers.CharField(required=False)


class ShareCounts(Shown):
    total = serializers.IntegerField()
    running = serializers.IntegerField()
    succeeded = serializers.IntegerField()


class JobProgress(Shown):
    stage = serializers.CharField()
    fraction = serializers.FloatField(help_text="It never goes back, and is 1 only on success.")
    shares = ShareCounts(
        source="partitions", allow_null=True, help_text="Null unless the job is split, and you may see its shares."
    )


class JobShown(Shown):
    id = serializers.UUIDField()
    kind = serializers.CharField()
    table = serializers.CharField()
    state = serializers.CharField(help_text="queued, running, succeeded, failed or canceled.")
    progress = JobProgress(source="*")
    user = serializers.CharField()
    origin = serializers.CharField(help_text="The way in, or the schedule or trigger, that queued it.")
    retry_of = serializers.UUIDField(allow_null=True)
    attempt = serializers.IntegerField()
    cancel_requested = serializers.BooleanField()
    created_at = serializers.DateTimeField()
    started_at = serializers.DateTimeField(allow_null=True)
    finished_at = serializers.DateTimeField(allow_null=True)
    options = serializers.DictField(allow_null=True, help_text="For its requester and unrestricted maintainers.")
    result = serializers.DictField(allow_null=True, help_text="Likewise.")
    error = serializers.CharField(allow_null=True, help_text="Likewise.")


class JobLogLine(Shown):
    time = serializers.DateTimeField()
    text = serializers.CharField()


class JobShare(Shown):
    number = serializers.IntegerField()
    state = serializers.CharField(help_text="As for a job.")
    fraction = serializers.FloatField()
    rows = serializers.IntegerField(help_text="How many it reads.")
    attempt = serializers.IntegerField()
    worker = serializers.CharField(source="shown_worker", allow_null=True, help_text="Host and process id, for admins.")
    started_at = serializers.DateTimeField(allow_null=True)
    finished_at = serializers.DateTimeField(allow_null=True)


class Jobs(View, path="jobs"):
    @operation(query=JobsQuery, items=JobShown, operation_id="jobs_list")
    def get(self, query: Values) -> object:
        """List your jobs and those of the tables that you may read, newest first."""
        return jobs.list_jobs(self.caller, **query)

    @operation(body=NewJob, reply=JobShown, status=202)
    def post(self, body: Values) -> object:
        """Queue a job. Options that cannot work are refused at once."""
        return jobs.submit(self.caller, body["kind"], TableRef.parse(body["table"]), body["options"])


class OneJob(View, path="jobs/<str:id>"):
    @operation(reply=JobShown)
    def get(self, id: str) -> object:
        return jobs.get(self.caller, id)


class JobLog(View, path="jobs/<str:id>/log"):
    @operation(rows=JobLogLine)
    def get(self, id: str) -> object:
        """A job's log, oldest line first."""
        return jobs.read_log(self.caller, id)


class JobShares(View, path="jobs/<str:id>/shares"):
    @operation(rows=JobShare)
    def get(self, id: str) -> object:
        """The partitions that a job is split into. If it works under a row filter, only admins see any."""
        return jobs.list_partitions(self.caller, id)


class CancelJob(View, path="jobs/<str:id>/cancel"):
    @operation(reply=JobShown)
    def post(self, id: str) -> object:
        """Ask a job to stop. It is a 409 if the job has already committed or ended."""
        return jobs.cancel(self.caller, id)


class RetryJob(View, path="jobs/<str:id>/retry"):
    @operation(reply=JobShown, status=202)
    def post(self, id: str) -> object:
        """Queue a failed or canceled job anew, with your rights. The reply is the new job."""
        return jobs.retry(self.caller, id)
