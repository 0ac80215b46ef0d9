CREATE TABLE engine.spent_tokens (
    digest bytea PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
CREATE INDEX spent_tokens_expiry ON engine.spent_tokens (expires_at);

CREATE TABLE engine.cards (
    id uuid PRIMARY KEY,
    -- A comment can name the patient, so a card goes when a purge deletes its assessment.
    assessment uuid NOT NULL REFERENCES engine.assessments ON DELETE CASCADE,
    prediction bigint NOT NULL,
    model_version text NOT NULL,
    source text NOT NULL,
    given_at timestamptz NOT NULL DEFAULT now(),
    outcome text CHECK (outcome IN ('accepted', 'overridden')),
    answered_at timestamptz,
    reason text,
    comment text
);
CREATE INDEX cards_assessment ON engine.cards (assessment);
CREATE INDEX cards_model ON engine.cards (model_version, given_at);

CREATE VIEW audit.cards AS
SELECT id AS card_id, prediction AS prediction_id, source, given_at, outcome, answered_at, reason, comment
FROM engine.cards;
COMMENT ON VIEW audit.cards IS 'One row per CDS Hooks card that an EHR was given, with its feedback';
COMMENT ON COLUMN audit.cards.card_id IS 'The uuid that the EHR knows it by';
COMMENT ON COLUMN audit.cards.prediction_id IS 'The statement, in audit.predictions';
COMMENT ON COLUMN audit.cards.source IS 'The FHIR source that stands for the EHR';
COMMENT ON COLUMN audit.cards.given_at IS 'When the EHR asked';
COMMENT ON COLUMN audit.cards.outcome IS 'accepted, overridden, or NULL with no feedback';
COMMENT ON COLUMN audit.cards.answered_at IS 'When the clinician answered, by the EHR''s clock';
COMMENT ON COLUMN audit.cards.reason IS 'The code of the reason for an override';
COMMENT ON COLUMN audit.cards.comment IS 'What the clinician typed, which may name the patient';

DO $$
BEGIN
    IF to_regrole('chartrisk_engine') IS NOT NULL THEN
        GRANT SELECT, INSERT, UPDATE, DELETE ON engine.spent_tokens TO chartrisk_engine;
        GRANT SELECT, INSERT, UPDATE (outcome, answered_at, reason, comment) ON engine.cards
            TO chartrisk_engine;
        GRANT SELECT ON audit.cards TO chartrisk_engine;
    END IF;
    IF to_regrole('chartrisk_auditor') IS NOT NULL THEN
        GRANT SELECT ON audit.cards TO chartrisk_auditor;
    END IF;
END $$;
