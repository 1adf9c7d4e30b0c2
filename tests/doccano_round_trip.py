"""Run by doccano's own Python: imports argv[1], relabels each first span as FIXED, and exports to argv[2]."""

import os
import sys
from importlib.util import find_spec
from zipfile import ZipFile

import django

sys.path.insert(0, find_spec("backend").submodule_search_locations[0])
os.environ.update(DJANGO_SETTINGS_MODULE="config.settings.base", MEDIA_ROOT=os.path.realpath("media"))
os.environ.update(DATABASE_URL="sqlite:///doccano.sqlite3")
django.setup()

from data_export.celery_tasks import export_dataset  # noqa: E402
from data_import.datasets import load_dataset  # noqa: E402
from data_import.pipeline.catalog import create_file_format  # noqa: E402
from data_import.pipeline.readers import FileName  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from label_types.models import SpanType  # noqa: E402
from projects.models import SequenceLabelingProject  # noqa: E402

call_command("migrate", verbosity=0)
user, task = User.objects.create(username="annotator"), "SequenceLabeling"
project = SequenceLabelingProject.objects.create(
    name="a", project_type=task, created_by=user, collaborative_annotation=True
)
dataset = load_dataset(task, create_file_format("JSONL"), [FileName(sys.argv[1], "a.jsonl", "a.jsonl")], project)
dataset.save(user)
assert not dataset.errors, [error.dict() for error in dataset.errors]
label = SpanType.objects.create(text="FIXED", project=project)
for example in project.examples.all():
    if span := example.spans.order_by("start_offset").first():
        span.label = label
        span.save()
with ZipFile(export_dataset(project.id, "JSONL")) as archive, open(sys.argv[2], "wb") as output:  # noqa: PTH123
    output.write(archive.read("all.jsonl"))
