-- Two more of the fleet's records. Only a host that is contended, or has counters, has a climate.
CREATE TABLE climates (key text PRIMARY KEY, doc jsonb NOT NULL);
CREATE TABLE profiles (key text PRIMARY KEY, doc jsonb NOT NULL);
