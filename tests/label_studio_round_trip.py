"""Run by Label Studio's own Python: imports argv[1] with the labeling config argv[3], and exports to argv[2].

It submits each prediction with its first span relabelled as FIXED. The API is called in-process, with no socket.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import django

sys.path.insert(0, find_spec("label_studio").submodule_search_locations[0])
os.environ.update(DJANGO_SETTINGS_MODULE="core.settings.label_studio", LABEL_STUDIO_BASE_DATA_DIR=str(Path.cwd()))
os.environ.update(COLLECT_ANALYTICS="0", LATEST_VERSION_CHECK="0", SENTRY_DSN="", FRONTEND_SENTRY_DSN="")
django.setup()

from django.core.management import call_command  # noqa: E402
from organizations.models import Organization  # noqa: E402
from rest_framework.test import APIClient  # noqa: E402
from users.models import User  # noqa: E402

call_command("migrate", verbosity=0)
user = User.objects.create(email="annotator@example.com")
user.active_organization = Organization.create_organization(created_by=user, title="a")
user.save()
client = APIClient()
client.force_authenticate(user)


def post_request(path, body, body_format="json"):
    response = client.post(path, body, format=body_format)
    assert response.status_code == 201, response.content
    return response.json()


config = sys.argv[3].replace("</Labels>", '<Label value="FIXED"/></Labels>')
project_id = post_request("/api/projects/", {"title": "project", "label_config": config})["id"]
with Path(sys.argv[1]).open("rb") as file:
    post_request(f"/api/projects/{project_id}/import", {"file": file}, "multipart")
for prediction in client.get("/api/predictions/", {"project": project_id}).json():
    for result in prediction["result"][:1]:
        result["value"]["labels"] = ["FIXED"]
    post_request(f"/api/tasks/{prediction['task']}/annotations/", {"result": prediction["result"]})
Path(sys.argv[2]).write_bytes(client.get(f"/api/projects/{project_id}/export", {"exportType": "JSON"}).getvalue())
