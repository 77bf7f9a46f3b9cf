"""The browser console: server-rendered pages over the services and the door."""
