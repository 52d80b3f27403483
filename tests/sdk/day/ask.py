"""Runs the SQL of the page QUERIES in FOLDER, and prints the rows of each section's query as JSON, by its heading."""

import json
import os
import re

import duckdb

os.chdir(os.environ["FOLDER"])
database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
database.execute("SET TimeZone = ?", [os.environ["ZONE"]])

answers = {}
for section in os.environ["QUERIES"].split("\n## ")[1:]:
    for sql in re.findall(r"```sql\n(.*?)```", section, re.DOTALL):
        answers[section.partition("\n")[0]] = database.execute(sql).fetchall()
del answers["Set-up"]
print(json.dumps(answers, default=str))
