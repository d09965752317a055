-- The shim was in shadow mode, or set to pass in an outage. One such decision among millions puts
-- the ratio loop in doubt, so it must be quick to find.
ALTER TABLE decisions ADD unguarded boolean NOT NULL DEFAULT false;
UPDATE decisions SET unguarded = true
WHERE id >= rpad(lpad(to_hex((extract(epoch FROM now() - interval '1 hour') * 1000)::bigint), 12, '0'), 32, '0')::uuid
  AND (doc #>> '{shim,mode}' <> 'enforce' OR doc #>> '{shim,on_outage}' = 'pass');
CREATE INDEX ON decisions (id) WHERE unguarded;
