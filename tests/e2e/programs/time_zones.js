const moment = new Date("2024-07-01T12:00:00Z");
console.log(moment.toLocaleString("de-DE", { timeZone: "Asia/Kolkata" }), "héllo 世界 🐇");
process.env.TZ = "America/New_York";
console.log(moment.getHours());
