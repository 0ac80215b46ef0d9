CREATE SCHEMA console;

CREATE TABLE console.accounts (
    name text PRIMARY KEY,
    roles text[] NOT NULL,
    password_hash text,
    disabled boolean NOT NULL DEFAULT false
);

CREATE TABLE console.links (
    digest bytea PRIMARY KEY,
    account text REFERENCES console.accounts,
    expires_at timestamptz NOT NULL
);

CREATE TABLE console.tokens (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest bytea NOT NULL CONSTRAINT tokens_digest UNIQUE,
    account text NOT NULL REFERENCES console.accounts,
    label text NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE console.sessions (
    digest bytea PRIMARY KEY,
    name text NOT NULL,
    viewer json NOT NULL,
    opened_at timestamptz NOT NULL DEFAULT now(),
    active_at timestamptz NOT NULL DEFAULT now(),
    notice text
);

CREATE TABLE console.attempts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key bytea NOT NULL,
    made_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX attempts_key ON console.attempts (key);

CREATE INDEX assessments_live ON engine.assessments
    ((standing #>> '{prediction,task}'), (standing #>> '{prediction,expires_at}'))
    WHERE standing #>> '{prediction,mode}' = 'live';

DO $$
BEGIN
    IF to_regrole('chartrisk_engine') IS NOT NULL THEN
        GRANT USAGE ON SCHEMA console TO chartrisk_engine;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA console TO chartrisk_engine;
    END IF;
END $$;
