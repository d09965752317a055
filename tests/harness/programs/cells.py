"""Creates Nova's schemas and maps its cells and hosts, in one process in place of six of nova-manage.

LAB_CELLS is a JSON list of {"name", "database", "bus", "hosts"}.
"""

from nova import monkey_patch

monkey_patch.patch(backend="threading")

import json
import os
import sys
import uuid

from nova import config, context, objects
from nova.db import migration

objects.register_all()
config.parse_args(sys.argv)
admin = context.get_admin_context()

migration.db_sync(database="api")
for cell in json.loads(os.environ["LAB_CELLS"]):
    mapping = objects.CellMapping(
        admin,
        uuid=objects.CellMapping.CELL0_UUID if cell["name"] == "cell0" else str(uuid.uuid4()),
        name=cell["name"],
        database_connection=cell["database"],
        transport_url=cell["bus"],
    )
    mapping.create()
    for host in cell["hosts"]:
        objects.HostMapping(admin, host=host, cell_mapping=mapping).create()
    with context.target_cell(admin, mapping) as in_cell:
        migration.db_sync(context=in_cell)
