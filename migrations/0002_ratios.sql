-- Some samples of one host, all from one hour of the clock. Times are Unix seconds.
CREATE TABLE samples (
    host uuid NOT NULL,
    last_at bigint NOT NULL,
    -- Whether it holds 5-minute means. If not, it holds what one call brought.
    rolled_up boolean NOT NULL,
    data bytea NOT NULL
);
-- The numbers are packed already.
ALTER TABLE samples ALTER data SET STORAGE EXTERNAL;
CREATE INDEX ON samples (host, last_at);
CREATE INDEX ON samples (rolled_up, last_at);

-- What the ratio loop has yet to see to: new samples, and operators' orders.
CREATE TABLE sample_arrivals (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    hosts uuid[] NOT NULL,
    earliest bigint[] NOT NULL
);
CREATE TABLE ratio_orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, doc jsonb NOT NULL);

-- What Berth found and wrote. Only this cannot be worked out again from samples.
CREATE TABLE ratio_books (host uuid PRIMARY KEY, doc text NOT NULL);
-- Checkpoints of what samples have taught, for the next leader.
CREATE TABLE ratio_histories (host uuid PRIMARY KEY, doc text NOT NULL);
-- Each host's latest plan, in short and in full.
CREATE TABLE ratio_standings (host uuid PRIMARY KEY, doc text NOT NULL);
CREATE TABLE ratio_plans (host uuid PRIMARY KEY, doc text NOT NULL);

CREATE TABLE ratio_changes (
    id bigint GENERATED ALWAYS AS IDENTITY,
    host uuid NOT NULL,
    cause text NOT NULL,
    doc text NOT NULL,
    PRIMARY KEY (host, cause, id)
);

-- Single documents that the leader leaves for the API and for the next leader.
CREATE TABLE notes (name text PRIMARY KEY, doc text NOT NULL);
