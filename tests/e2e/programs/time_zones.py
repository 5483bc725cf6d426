import os
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

moment = datetime(2024, 7, 1, 12, tzinfo=UTC)
print(moment.astimezone(ZoneInfo("Asia/Kolkata")))
os.environ["TZ"] = "America/New_York"
time.tzset()
print(moment.astimezone(), time.tzname)
