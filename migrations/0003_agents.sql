-- Part of the fleet: the agents that are alive and pin.
CREATE TABLE agents (key text PRIMARY KEY, doc jsonb NOT NULL);

-- Each agent's latest heartbeat. These are too frequent for the log, and a crash may lose them:
-- an agent counts as silent until its next one.
CREATE UNLOGGED TABLE agent_reports (
    key text PRIMARY KEY,
    doc json NOT NULL,
    received_at timestamptz NOT NULL,
    alive_until timestamptz NOT NULL
);
