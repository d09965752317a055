-- The fleet's records. `doc` is the engine's own type as JSON, replaced whole on each change.
CREATE TABLE policies (
    key text PRIMARY KEY,
    doc jsonb NOT NULL,
    author text NOT NULL DEFAULT '',
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE hosts (key text PRIMARY KEY, doc jsonb NOT NULL);
CREATE TABLE outlooks (key text PRIMARY KEY, doc jsonb NOT NULL);
CREATE TABLE build_failures (key text PRIMARY KEY, doc jsonb NOT NULL);
CREATE TABLE projects (key text PRIMARY KEY, doc jsonb NOT NULL);
CREATE TABLE groups (key text PRIMARY KEY, doc jsonb NOT NULL);
CREATE TABLE rules (key text PRIMARY KEY, doc jsonb NOT NULL);
-- These two are many and busy, and `json` is stored and read back without conversion.
CREATE TABLE instances (key text COLLATE "C" PRIMARY KEY, doc json NOT NULL);
CREATE TABLE holds (key text COLLATE "C" PRIMARY KEY, doc json NOT NULL);

-- One row, whose lock orders every writer. The token tells two histories of the same length
-- apart, as after a failover that lost commits.
CREATE TABLE head (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    version bigint NOT NULL,
    token uuid NOT NULL,
    -- On Nova's clock: every change before it has been read. Null until one complete read.
    cloud_cursor timestamptz
);
INSERT INTO head (version, token) VALUES (0, gen_random_uuid());

-- Recent changes, for the other replicas to replay.
CREATE TABLE log (
    version bigint PRIMARY KEY,
    parent uuid NOT NULL,
    token uuid NOT NULL,
    changes text COMPRESSION lz4 NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE host_numbers (number integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, uuid uuid UNIQUE NOT NULL);

CREATE TABLE decisions (
    -- Version 7, so that it sorts by time.
    id uuid PRIMARY KEY,
    request text COLLATE "C" NOT NULL,
    instance uuid NOT NULL,
    project text COLLATE "C" NOT NULL,
    refused boolean NOT NULL,
    hold uuid,
    doc json COMPRESSION lz4 NOT NULL,
    -- Packed numbers: the outranked hosts, then the rejected ones in the order of the rejections in `doc`.
    hosts bytea COMPRESSION lz4 NOT NULL
);
-- Storing these out of line would cost more than deciding does.
ALTER TABLE decisions ALTER doc SET STORAGE MAIN, ALTER hosts SET STORAGE MAIN;
CREATE INDEX ON decisions (request);
CREATE INDEX ON decisions (instance);
CREATE INDEX ON decisions (project, id);
CREATE INDEX ON decisions (id) WHERE refused;

CREATE TABLE hold_ends (hold uuid PRIMARY KEY, ended_at timestamptz NOT NULL DEFAULT now(), doc jsonb NOT NULL);
CREATE INDEX ON hold_ends (ended_at);

CREATE TABLE tokens (sha256 bytea PRIMARY KEY, name text NOT NULL, doc jsonb NOT NULL, revoked_at timestamptz);
CREATE UNIQUE INDEX ON tokens (name) WHERE revoked_at IS NULL;

-- What each Nova scheduler's shim last said of itself.
CREATE TABLE schedulers (name text PRIMARY KEY, doc jsonb NOT NULL, last_call timestamptz NOT NULL DEFAULT now());
