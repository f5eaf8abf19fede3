-- A few of Chinook's tables and columns, with made-up rows.
CREATE TABLE Track (TrackId INTEGER PRIMARY KEY, Name TEXT NOT NULL, UnitPrice NUMERIC(10,2) NOT NULL);
CREATE TABLE PlaylistTrack (PlaylistId INTEGER, TrackId INTEGER, PRIMARY KEY (PlaylistId, TrackId));
CREATE TABLE Customer (CustomerId INTEGER PRIMARY KEY, Country TEXT, Phone TEXT, Email TEXT NOT NULL);

INSERT INTO Track VALUES (1, 'Millpond', 0.99), (2, 'Sluice Gate', 0.99), (3, 'Tailrace', 1.99);
INSERT INTO PlaylistTrack VALUES (1, 1), (1, 2), (2, 1), (2, 3);
INSERT INTO Customer VALUES (1, 'Norway', '555-0100', 'one@example.com'), (2, 'Chile', NULL, 'two@example.com');
