"""Makes a savepoint for each row, as nested atomic blocks do. Arguments: the server's host and port."""

import sys
import time

import django
from django.conf import settings
from django.db import connection, transaction

database = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": "postgres",
    "USER": "app",
}
settings.configure(
    DATABASES={"default": {**database, "HOST": sys.argv[1], "PORT": sys.argv[2]}}
)
django.setup()

for _ in range(200):
    with transaction.atomic():
        for row in range(130):
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute("INSERT INTO t VALUES (%s)", [row])
            time.sleep(0.002)
    time.sleep(0.2)
