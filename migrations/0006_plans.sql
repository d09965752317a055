CREATE TABLE plans (
    id uuid PRIMARY KEY,
    state text NOT NULL,
    -- It is running, or has stopped with a move still under way.
    busy boolean NOT NULL,
    changed_at timestamptz NOT NULL,
    doc jsonb NOT NULL
);
-- Each plan was checked against a fleet that no other plan was changing.
CREATE UNIQUE INDEX one_running_plan ON plans (state) WHERE state = 'running';
CREATE INDEX ON plans (id) WHERE busy;

-- Nova's API does not say which cell a host is in. Its scheduler does.
CREATE TABLE host_cells (host uuid PRIMARY KEY, cell uuid NOT NULL);
