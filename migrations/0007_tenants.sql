-- The grants of the open pool that each scheduler may have: one of the fleet's records.
CREATE TABLE tickets (key text PRIMARY KEY, doc jsonb NOT NULL);
CREATE TABLE ticket_calls (key text PRIMARY KEY, last_call timestamptz NOT NULL DEFAULT now());

-- History is written by triggers, in the commit that changes the fleet. So it cannot miss a change,
-- and it costs no round trip. `until` is null for what is still so.

-- Who was where.
CREATE TABLE stays (
    instance uuid NOT NULL,
    project text NOT NULL,
    host uuid NOT NULL,
    since timestamptz NOT NULL,
    until timestamptz
);
CREATE INDEX ON stays (instance) WHERE until IS NULL;
CREATE INDEX ON stays (project);
CREATE INDEX ON stays (host, until);
CREATE INDEX ON stays (until) WHERE until IS NOT NULL;
CREATE INDEX ON stays (since);

-- Each version of a rule list, of a group, and of a host's name and domains. `kind` is its table.
CREATE TABLE versions (
    kind text NOT NULL,
    key text NOT NULL,
    doc jsonb NOT NULL,
    since timestamptz NOT NULL,
    until timestamptz
);
CREATE INDEX ON versions (kind, key);

-- When the leader was watching the cloud, and what it knew to be amiss.
CREATE TABLE watches (id uuid PRIMARY KEY, doc jsonb NOT NULL, since timestamptz NOT NULL, until timestamptz NOT NULL);
CREATE INDEX ON watches (until);

-- One time for a whole commit, and later for a later one. `now()` is from before the lock was won.
CREATE FUNCTION commit_time() RETURNS timestamptz LANGUAGE sql AS $$
    SELECT coalesce(
        nullif(current_setting('berth.commit_time', true), ''),
        set_config('berth.commit_time', to_json(clock_timestamp()) #>> '{}', true)
    )::timestamptz
$$;

CREATE FUNCTION places_of(doc json) RETURNS TABLE (project text, host uuid) LANGUAGE sql IMMUTABLE ROWS 1 AS $$
    SELECT DISTINCT doc #>> '{belonging,project}', (place ->> 'host')::uuid
    FROM json_array_elements(doc -> 'places') AS place
$$;

-- `OFFSET 0` keeps each lookup to one index scan, whatever size the table had when it was planned.
CREATE FUNCTION keep_stays() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    at CONSTANT timestamptz := commit_time();
BEGIN
    IF TG_OP <> 'INSERT' THEN
        UPDATE stays SET until = at WHERE ctid = ANY(ARRAY(
            SELECT stay.ctid FROM changed, LATERAL (
                SELECT ctid, project, host FROM stays
                WHERE instance = changed.key::uuid AND until IS NULL OFFSET 0) AS stay
            WHERE TG_OP = 'DELETE' OR (stay.project, stay.host) NOT IN (SELECT * FROM places_of(changed.doc))));
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO stays SELECT key::uuid, place.project, place.host, at
        FROM changed, places_of(doc) AS place
        WHERE TG_OP = 'INSERT' OR NOT EXISTS (
            SELECT FROM stays WHERE instance = key::uuid AND until IS NULL
                AND (project, host) IS NOT DISTINCT FROM (place.project, place.host) OFFSET 0);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER arrivals AFTER INSERT ON instances REFERENCING NEW TABLE AS changed EXECUTE FUNCTION keep_stays();
CREATE TRIGGER moves AFTER UPDATE ON instances REFERENCING NEW TABLE AS changed EXECUTE FUNCTION keep_stays();
CREATE TRIGGER departures AFTER DELETE ON instances REFERENCING OLD TABLE AS changed EXECUTE FUNCTION keep_stays();

-- A host's ratios change all day, and say nothing of who shares with whom.
CREATE FUNCTION version_of(kind text, doc jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT CASE kind WHEN 'hosts' THEN jsonb_build_array(doc -> 'name', doc -> 'domains') ELSE doc END
$$;

CREATE FUNCTION keep_versions() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    version CONSTANT jsonb := version_of(TG_TABLE_NAME, NEW.doc);
BEGIN
    IF version IS DISTINCT FROM version_of(TG_TABLE_NAME, OLD.doc) THEN
        UPDATE versions SET until = commit_time()
        WHERE kind = TG_TABLE_NAME::text COLLATE "default" AND key = OLD.key AND until IS NULL;
        INSERT INTO versions SELECT TG_TABLE_NAME, NEW.key, version, commit_time() WHERE version IS NOT NULL;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER history AFTER INSERT OR UPDATE OR DELETE ON hosts FOR EACH ROW EXECUTE FUNCTION keep_versions();
CREATE TRIGGER history AFTER INSERT OR UPDATE OR DELETE ON rules FOR EACH ROW EXECUTE FUNCTION keep_versions();
CREATE TRIGGER history AFTER INSERT OR UPDATE OR DELETE ON groups FOR EACH ROW EXECUTE FUNCTION keep_versions();

INSERT INTO stays SELECT key::uuid, project, host, now() FROM instances, places_of(doc);
INSERT INTO versions
    SELECT 'hosts', key, version_of('hosts', doc), now() FROM hosts
    UNION ALL SELECT 'rules', key, doc, now() FROM rules
    UNION ALL SELECT 'groups', key, doc, now() FROM groups;
