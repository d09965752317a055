-- The secret behind lanes, the keyed choice, hidden labels and hardware classes: 122 random bits.
-- Every replica reads it with the fleet. No API returns it, and it is in no log entry.
CREATE TABLE placement_key (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    secret uuid NOT NULL
);
INSERT INTO placement_key (secret) VALUES (gen_random_uuid());

-- For each project, its latest launches that have lost a VM. A record of the fleet.
CREATE TABLE launches (key text PRIMARY KEY, doc jsonb NOT NULL);
