--
-- PostgreSQL database dump
--

\restrict 8JMA8MivX61XPfFOrOOqexeuQA5A8qc4JYtijskIZLAfPapzvDLhWfAktnkqqJs

-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: take_shard(integer, json); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.take_shard(policy_version integer, ceilings json) RETURNS integer
    LANGUAGE plpgsql
    SET lock_timeout TO '10s'
    AS $_$
DECLARE
    locks CONSTANT integer := hashtext('deferral totals ' || coalesce(current_schema(), ''));
    meter record;
    used double precision;
    shard integer := 0;
BEGIN
    IF ceilings IS NOT NULL THEN
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            RAISE 'caps need default_transaction_isolation to be read committed';
        END IF;
        PERFORM pg_advisory_xact_lock(locks, -1);
        FOR meter IN SELECT * FROM json_to_recordset(ceilings) AS (
            table_name text, amount text, owner text, name text, span integer, since bigint, until bigint,
            ceiling double precision
        ) LOOP
            EXECUTE 'SELECT sum(' || quote_ident(meter.amount) || ') FROM ' || quote_ident(meter.table_name)
                || ' WHERE span = $1 AND start >= $2 AND start < $3'
                || ' AND ($4 IS NULL OR ' || quote_ident(meter.owner) || ' = $4)'
                INTO used USING meter.span, meter.since, meter.until, meter.name;
            IF used > meter.ceiling THEN
                RAISE serialization_failure USING MESSAGE = 'another writer used the allowance first';
            END IF;
        END LOOP;
    ELSIF policy_version IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock_shared(locks, -1);
    END IF;
    IF policy_version IS NOT NULL AND policy_version < (SELECT max(version) FROM policies) THEN
        RAISE serialization_failure USING MESSAGE = 'the policy has changed';
    END IF;
    WHILE NOT pg_try_advisory_xact_lock(locks, shard) LOOP
        shard := shard + 1;
    END LOOP;
    RETURN shard;
END $_$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: actions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.actions (
    number bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    action text NOT NULL,
    reviewer text,
    label text,
    step integer DEFAULT 0 NOT NULL,
    note text
);


--
-- Name: actions_number_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.actions_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: actions_number_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.actions_number_seq OWNED BY public.actions.number;


--
-- Name: activity; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.activity (
    span integer NOT NULL,
    start bigint NOT NULL,
    reviewer text NOT NULL,
    answered bigint NOT NULL,
    corrected bigint NOT NULL,
    skipped bigint NOT NULL,
    unanswerable bigint NOT NULL,
    active_minutes bigint NOT NULL
);


--
-- Name: alembic_version; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);


--
-- Name: cases; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.cases (
    number bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    minus_gain double precision NOT NULL,
    opened_at bigint NOT NULL,
    closed_at bigint,
    lease text,
    lease_expires_at bigint NOT NULL,
    reviewer text,
    step integer DEFAULT 0 NOT NULL,
    expert text DEFAULT 'default'::text NOT NULL
);


--
-- Name: cases_number_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.cases_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: cases_number_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.cases_number_seq OWNED BY public.cases.number;


--
-- Name: client_totals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.client_totals (
    span integer NOT NULL,
    start bigint NOT NULL,
    client text NOT NULL,
    reserved bigint NOT NULL,
    stored_bytes bigint NOT NULL,
    shard integer DEFAULT 0 NOT NULL
);


--
-- Name: consultations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.consultations (
    id text NOT NULL COLLATE pg_catalog."C",
    step integer NOT NULL,
    expert text NOT NULL,
    fitted_as text NOT NULL,
    kind text NOT NULL,
    purpose text NOT NULL,
    c0 double precision NOT NULL,
    price double precision NOT NULL,
    money double precision NOT NULL,
    status text NOT NULL,
    opened_at bigint NOT NULL,
    ended_at bigint,
    label text,
    reviewer text,
    input_tokens bigint,
    output_tokens bigint,
    unusable boolean NOT NULL,
    resumed integer NOT NULL
);


--
-- Name: decisions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.decisions (
    id text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    client text NOT NULL,
    idempotency_key text,
    request_hash text,
    decision text NOT NULL,
    status text NOT NULL,
    reason text NOT NULL,
    label text,
    answered_by text,
    answered_at bigint,
    deadline bigint,
    model_version integer NOT NULL,
    model_label text NOT NULL,
    confidence double precision NOT NULL,
    expert_accuracy double precision NOT NULL,
    gain double precision NOT NULL,
    c0 double precision NOT NULL,
    threshold double precision NOT NULL,
    price double precision NOT NULL,
    policy_version integer NOT NULL,
    expert_kind text NOT NULL,
    expert_name text,
    expert_label text,
    reviewer text,
    audit text,
    audit_probability double precision NOT NULL,
    truth text,
    cost_consultation double precision NOT NULL,
    cost_expected_error double precision NOT NULL,
    risk double precision,
    plain_gain double precision,
    gains text,
    belief bytea,
    c0_override double precision,
    cost_mistake double precision,
    cost_model_mistake double precision,
    truncated boolean,
    reference text,
    CONSTRAINT ck_decisions_answered_has_label CHECK (((status = 'answered'::text) = (label IS NOT NULL)))
);


--
-- Name: events; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.events (
    id text NOT NULL,
    payload text NOT NULL,
    attempts integer NOT NULL,
    due_at bigint NOT NULL
);


--
-- Name: evidence; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.evidence (
    span integer NOT NULL,
    start bigint NOT NULL,
    model_version integer NOT NULL,
    finding text NOT NULL,
    observed bigint NOT NULL,
    weight double precision NOT NULL,
    weight_squared double precision NOT NULL,
    hits double precision NOT NULL,
    hits_squared double precision NOT NULL,
    shard integer DEFAULT 0 NOT NULL
);


--
-- Name: expert_totals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.expert_totals (
    span integer NOT NULL,
    start bigint NOT NULL,
    expert text NOT NULL,
    pending bigint NOT NULL,
    open_cases bigint NOT NULL,
    failed bigint NOT NULL,
    reserved bigint NOT NULL,
    money_reserved double precision NOT NULL,
    money_committed double precision NOT NULL,
    consultations bigint NOT NULL,
    audits bigint NOT NULL,
    money_spent double precision NOT NULL,
    cost_consultation double precision NOT NULL,
    cost_audit double precision NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    checked bigint NOT NULL,
    correct bigint NOT NULL,
    shard integer DEFAULT 0 NOT NULL
);


--
-- Name: identity; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.identity (
    model text NOT NULL
);


--
-- Name: inputs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.inputs (
    id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    content bytea NOT NULL,
    context bytea
);


--
-- Name: keys; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.keys (
    id text NOT NULL,
    hash text NOT NULL,
    name text NOT NULL,
    role text NOT NULL,
    created_at bigint NOT NULL,
    revoked_at bigint,
    expert text
);


--
-- Name: lease_clock; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.lease_clock (
    id integer NOT NULL,
    reading bigint NOT NULL
);


--
-- Name: policies; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.policies (
    version integer NOT NULL,
    created_at bigint NOT NULL,
    author text NOT NULL,
    policy text NOT NULL
);


--
-- Name: quotas; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.quotas (
    client text NOT NULL,
    inputs_per_minute bigint,
    min_c0 double precision,
    max_consultations bigint,
    per text,
    max_stored_bytes bigint,
    repaid_at double precision NOT NULL
);


--
-- Name: shadow_pairs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.shadow_pairs (
    id text NOT NULL COLLATE pg_catalog."C",
    served_label text NOT NULL,
    label text NOT NULL,
    served_deferred boolean NOT NULL,
    shadow integer NOT NULL
);


--
-- Name: shadow_totals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.shadow_totals (
    shadow integer NOT NULL,
    served_version integer NOT NULL,
    updated_at bigint NOT NULL,
    scored bigint NOT NULL,
    dropped bigint NOT NULL,
    failed bigint NOT NULL,
    labels_differ bigint NOT NULL,
    decisions_differ bigint NOT NULL,
    served_deferred bigint NOT NULL,
    shadow_deferred bigint NOT NULL,
    served_cost double precision NOT NULL,
    shadow_cost double precision NOT NULL
);


--
-- Name: shadows; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.shadows (
    number integer NOT NULL,
    reference text NOT NULL,
    set_at bigint NOT NULL,
    set_by text,
    cleared_at bigint,
    problem text,
    problem_at bigint
);


--
-- Name: totals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.totals (
    span integer NOT NULL,
    start bigint NOT NULL,
    model_version integer NOT NULL,
    requests bigint NOT NULL,
    deferred bigint NOT NULL,
    pending bigint NOT NULL,
    fallbacks bigint NOT NULL,
    open_cases bigint NOT NULL,
    reserved bigint NOT NULL,
    money_committed double precision NOT NULL,
    pending_consultation double precision NOT NULL,
    pending_expected_error double precision NOT NULL,
    consultations bigint NOT NULL,
    audits bigint NOT NULL,
    money_spent double precision NOT NULL,
    cost_consultation double precision NOT NULL,
    cost_expected_error double precision NOT NULL,
    cost_audit double precision NOT NULL,
    shard integer DEFAULT 0 NOT NULL
);


--
-- Name: actions number; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.actions ALTER COLUMN number SET DEFAULT nextval('public.actions_number_seq'::regclass);


--
-- Name: cases number; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.cases ALTER COLUMN number SET DEFAULT nextval('public.cases_number_seq'::regclass);


--
-- Data for Name: actions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.actions VALUES
	(1, '01a2d4db-d635-732c-a8cc-070257ea4d75', 1798867506767, 'answered', 'junior', 'fox', 0, NULL),
	(2, '01a2d4db-d635-732c-a8cc-070257ea4d75', 1798867506778, 'answered', 'senior', 'dog', 1, NULL),
	(3, '01a2d4db-d63a-7738-99c5-2cebd1e26443', 1798867506784, 'answered', 'junior', 'fox', 0, NULL);


--
-- Data for Name: activity; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.activity VALUES
	(60000, 1798867500000, 'junior', 2, 0, 0, 0, 1),
	(3600000, 1798866000000, 'junior', 2, 0, 0, 0, 1),
	(0, 0, 'junior', 2, 0, 0, 0, 1),
	(60000, 1798867500000, 'senior', 1, 0, 0, 0, 1),
	(3600000, 1798866000000, 'senior', 1, 0, 0, 0, 1),
	(0, 0, 'senior', 1, 0, 0, 0, 1);


--
-- Data for Name: alembic_version; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.alembic_version VALUES
	('2');


--
-- Data for Name: cases; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.cases VALUES
	(1, '01a2d4db-d635-732c-a8cc-070257ea4d75', -0.32799723744392395, 1798867506741, 1798867506767, '58a5af638a20161ded7eb7c84aaa6659', 300051, 'junior', 0, 'junior'),
	(2, '01a2d4db-d63a-7738-99c5-2cebd1e26443', -0.32799723744392395, 1798867506746, 1798867506784, '5596b7005ee4ec28137486b446e0f065', 300075, 'junior', 0, 'junior'),
	(3, '01a2d4db-d63c-709d-9f6b-7e1dbb6a65e5', -0.32799723744392395, 1798867506748, NULL, NULL, 0, NULL, 0, 'junior'),
	(4, '01a2d4db-d635-732c-a8cc-070257ea4d75', -0.5155333280563354, 1798867506767, 1798867506778, '8a2c42ef20de6fe421875206adeb044f', 300068, 'senior', 1, 'senior'),
	(5, '01a2d4db-d63a-7738-99c5-2cebd1e26443', -0.5155333280563354, 1798867506784, NULL, NULL, 0, NULL, 1, 'senior');


--
-- Data for Name: client_totals; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: consultations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.consultations VALUES
	('01a2d4db-d635-732c-a8cc-070257ea4d75', 0, 'junior', 'junior', 'queue', 'deferral', 0.01, 1, 1, 'answered', 1798867506741, 1798867506767, 'fox', 'junior', NULL, NULL, false, 0),
	('01a2d4db-d63a-7738-99c5-2cebd1e26443', 0, 'junior', 'junior', 'queue', 'deferral', 0.01, 1, 1, 'answered', 1798867506746, 1798867506784, 'fox', 'junior', NULL, NULL, false, 0),
	('01a2d4db-d63c-709d-9f6b-7e1dbb6a65e5', 0, 'junior', 'junior', 'queue', 'deferral', 0.01, 1, 1, 'pending', 1798867506748, NULL, NULL, NULL, NULL, NULL, false, 0),
	('01a2d4db-d635-732c-a8cc-070257ea4d75', 1, 'senior', 'senior', 'queue', 'deferral', 0.2, 5, 5, 'answered', 1798867506767, 1798867506778, 'dog', 'senior', NULL, NULL, false, 0),
	('01a2d4db-d63a-7738-99c5-2cebd1e26443', 1, 'senior', 'senior', 'queue', 'deferral', 0.2, 5, 5, 'pending', 1798867506784, NULL, NULL, NULL, NULL, NULL, false, 0);


--
-- Data for Name: decisions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.decisions VALUES
	('01a2d4db-d635-732c-a8cc-070257ea4d75', 1798867506741, '', NULL, NULL, 'defer', 'answered', 'gain_above_threshold', 'dog', 'expert', 1798867506778, NULL, 1, 'cat', 0.5791909694671631, 0.8417099498637565, 0.32799723744392395, 0.01, 0.01, 1, 2, 'queue', 'junior', 'dog', 'senior', NULL, 0, NULL, 0.21000000000000002, 0.05424644989466344, 0.49191540479660034, 0.2625189423561096, '{"junior":0.32799723744392395,"senior":0.46171435713768005}', '\xdc45143f3b0cb33e36a0913d143361bd143361bd000000000000000000000000000000000000000000000000', NULL, NULL, NULL, NULL, NULL),
	('01a2d4db-d63a-7738-99c5-2cebd1e26443', 1798867506746, '', NULL, NULL, 'defer', 'pending', 'gain_above_threshold', NULL, NULL, NULL, NULL, 1, 'cat', 0.5791909694671631, 0.8417099498637565, 0.32799723744392395, 0.01, 0.01, 1, 2, 'queue', 'junior', 'fox', 'junior', NULL, 0, NULL, 0.21000000000000002, 0.03570839727817421, 0.49191540479660034, 0.2625189423561096, '{"junior":0.32799723744392395,"senior":0.46171435713768005}', '\xdc45143f3b0cb33e36a0913d143361bd143361bd000000000000000000000000000000000000000000000000', NULL, NULL, NULL, NULL, NULL),
	('01a2d4db-d63c-709d-9f6b-7e1dbb6a65e5', 1798867506748, '', NULL, NULL, 'defer', 'pending', 'gain_above_threshold', NULL, NULL, NULL, NULL, 1, 'cat', 0.5791909694671631, 0.8417099498637565, 0.32799723744392395, 0.01, 0.01, 1, 2, 'queue', 'junior', NULL, NULL, NULL, 0, NULL, 0.01, 0.1639181580577952, 0.49191540479660034, 0.2625189423561096, '{"junior":0.32799723744392395,"senior":0.46171435713768005}', '\xdc45143f3b0cb33e36a0913d143361bd143361bd000000000000000000000000000000000000000000000000', NULL, NULL, NULL, NULL, NULL);


--
-- Data for Name: events; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: evidence; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.evidence VALUES
	(60000, 1798867500000, 1, 'deferred_agreed', 2, 2, 2, 0, 0, 0),
	(3600000, 1798866000000, 1, 'deferred_agreed', 2, 2, 2, 0, 0, 0),
	(0, 0, 1, 'deferred_agreed', 2, 2, 2, 0, 0, 0);


--
-- Data for Name: expert_totals; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.expert_totals VALUES
	(60000, 1798867500000, 'junior', 1, 1, 0, 3, 3, 1, 2, 0, 2, 0.02, 0, 0, 0, 0, 0, 0),
	(3600000, 1798866000000, 'junior', 1, 1, 0, 3, 3, 1, 2, 0, 2, 0.02, 0, 0, 0, 0, 0, 0),
	(0, 0, 'junior', 1, 1, 0, 3, 3, 1, 2, 0, 2, 0.02, 0, 0, 0, 0, 0, 0),
	(60000, 1798867500000, 'senior', 1, 1, 0, 2, 10, 5, 1, 0, 5, 0.2, 0, 0, 0, 0, 0, 0),
	(3600000, 1798866000000, 'senior', 1, 1, 0, 2, 10, 5, 1, 0, 5, 0.2, 0, 0, 0, 0, 0, 0),
	(0, 0, 'senior', 1, 1, 0, 2, 10, 5, 1, 0, 5, 0.2, 0, 0, 0, 0, 0, 0);


--
-- Data for Name: identity; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.identity VALUES
	('team');


--
-- Data for Name: inputs; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.inputs VALUES
	('01a2d4db-d635-732c-a8cc-070257ea4d75', 'row', '\x7b2273697a65223a302e352c22726567696f6e223a226e6f727468227d', NULL),
	('01a2d4db-d63a-7738-99c5-2cebd1e26443', 'row', '\x7b2273697a65223a302e352c22726567696f6e223a226e6f727468227d', NULL),
	('01a2d4db-d63c-709d-9f6b-7e1dbb6a65e5', 'row', '\x7b2273697a65223a302e352c22726567696f6e223a226e6f727468227d', NULL);


--
-- Data for Name: keys; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: lease_clock; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: policies; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.policies VALUES
	(1, 1798867506485, 'bundle team@1', '{"c0":0.1,"costs":{"fox":{"cat":2.0}},"experts":{"junior":{"c0":0.01,"price":1.0},"senior":{"c0":0.12,"price":5.0}}}'),
	(2, 1798867506735, 'anonymous', '{"c0":0.1,"costs":{"fox":{"cat":2.0}},"combine":true,"max_experts":2,"experts":{"junior":{"c0":0.01,"price":1.0},"senior":{"c0":0.2,"price":5.0}}}');


--
-- Data for Name: quotas; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: shadow_pairs; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: shadow_totals; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: shadows; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: totals; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.totals VALUES
	(60000, 1798867500000, 1, 3, 3, 2, 0, 2, 5, 6, 0.22, 0.1996265553359694, 3, 0, 7, 0.21000000000000002, 0.05424644989466344, 0, 0),
	(3600000, 1798866000000, 1, 3, 3, 2, 0, 2, 5, 6, 0.22, 0.1996265553359694, 3, 0, 7, 0.21000000000000002, 0.05424644989466344, 0, 0),
	(0, 0, 1, 3, 3, 2, 0, 2, 5, 6, 0.22, 0.1996265553359694, 3, 0, 7, 0.21000000000000002, 0.05424644989466344, 0, 0);


--
-- Name: actions_number_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.actions_number_seq', 3, true);


--
-- Name: cases_number_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.cases_number_seq', 5, true);


--
-- Name: alembic_version alembic_version_pkc; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);


--
-- Name: actions pk_actions; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.actions
    ADD CONSTRAINT pk_actions PRIMARY KEY (number);


--
-- Name: activity pk_activity; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.activity
    ADD CONSTRAINT pk_activity PRIMARY KEY (span, start, reviewer);


--
-- Name: cases pk_cases; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.cases
    ADD CONSTRAINT pk_cases PRIMARY KEY (number);


--
-- Name: client_totals pk_client_totals; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.client_totals
    ADD CONSTRAINT pk_client_totals PRIMARY KEY (span, start, client, shard);


--
-- Name: consultations pk_consultations; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.consultations
    ADD CONSTRAINT pk_consultations PRIMARY KEY (id, step);


--
-- Name: decisions pk_decisions; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.decisions
    ADD CONSTRAINT pk_decisions PRIMARY KEY (id);


--
-- Name: events pk_events; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.events
    ADD CONSTRAINT pk_events PRIMARY KEY (id);


--
-- Name: evidence pk_evidence; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.evidence
    ADD CONSTRAINT pk_evidence PRIMARY KEY (span, start, model_version, finding, shard);


--
-- Name: expert_totals pk_expert_totals; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.expert_totals
    ADD CONSTRAINT pk_expert_totals PRIMARY KEY (span, start, expert, shard);


--
-- Name: identity pk_identity; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.identity
    ADD CONSTRAINT pk_identity PRIMARY KEY (model);


--
-- Name: inputs pk_inputs; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.inputs
    ADD CONSTRAINT pk_inputs PRIMARY KEY (id);


--
-- Name: keys pk_keys; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.keys
    ADD CONSTRAINT pk_keys PRIMARY KEY (id);


--
-- Name: lease_clock pk_lease_clock; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.lease_clock
    ADD CONSTRAINT pk_lease_clock PRIMARY KEY (id);


--
-- Name: policies pk_policies; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.policies
    ADD CONSTRAINT pk_policies PRIMARY KEY (version);


--
-- Name: quotas pk_quotas; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.quotas
    ADD CONSTRAINT pk_quotas PRIMARY KEY (client);


--
-- Name: shadow_pairs pk_shadow_pairs; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.shadow_pairs
    ADD CONSTRAINT pk_shadow_pairs PRIMARY KEY (id);


--
-- Name: shadow_totals pk_shadow_totals; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.shadow_totals
    ADD CONSTRAINT pk_shadow_totals PRIMARY KEY (shadow, served_version);


--
-- Name: shadows pk_shadows; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.shadows
    ADD CONSTRAINT pk_shadows PRIMARY KEY (number);


--
-- Name: totals pk_totals; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.totals
    ADD CONSTRAINT pk_totals PRIMARY KEY (span, start, model_version, shard);


--
-- Name: ix_actions_case; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_actions_case ON public.actions USING btree (id);


--
-- Name: ix_actions_one_ending; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX ix_actions_one_ending ON public.actions USING btree (id, step) WHERE (action = ANY (ARRAY['answered'::text, 'unanswerable'::text, 'expired'::text, 'cancelled'::text]));


--
-- Name: ix_actions_skips; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_actions_skips ON public.actions USING btree (reviewer, id) WHERE (action = 'skipped'::text);


--
-- Name: ix_cases_gain; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_cases_gain ON public.cases USING btree (expert, minus_gain, number) WHERE (closed_at IS NULL);


--
-- Name: ix_cases_oldest; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_cases_oldest ON public.cases USING btree (expert, number) WHERE (closed_at IS NULL);


--
-- Name: ix_cases_step; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX ix_cases_step ON public.cases USING btree (id, step);


--
-- Name: ix_cases_taken; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_cases_taken ON public.cases USING btree (lease_expires_at) WHERE ((closed_at IS NULL) AND (lease IS NOT NULL));


--
-- Name: ix_consultations_one_open; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX ix_consultations_one_open ON public.consultations USING btree (id) WHERE (status = 'pending'::text);


--
-- Name: ix_decisions_audit; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_decisions_audit ON public.decisions USING btree (id) WHERE (audit IS NOT NULL);


--
-- Name: ix_decisions_deadline; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_decisions_deadline ON public.decisions USING btree (deadline) WHERE (deadline IS NOT NULL);


--
-- Name: ix_decisions_reference; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_decisions_reference ON public.decisions USING btree (reference, id) WHERE (reference IS NOT NULL);


--
-- Name: ix_decisions_retry; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX ix_decisions_retry ON public.decisions USING btree (client, idempotency_key) WHERE (idempotency_key IS NOT NULL);


--
-- Name: ix_decisions_truth; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_decisions_truth ON public.decisions USING btree (id) WHERE (truth IS NOT NULL);


--
-- Name: ix_events_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_events_due ON public.events USING btree (due_at);


--
-- Name: actions fk_actions_id; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.actions
    ADD CONSTRAINT fk_actions_id FOREIGN KEY (id) REFERENCES public.decisions(id) ON DELETE CASCADE;


--
-- Name: cases fk_cases_id; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.cases
    ADD CONSTRAINT fk_cases_id FOREIGN KEY (id) REFERENCES public.decisions(id) ON DELETE CASCADE;


--
-- Name: consultations fk_consultations_id; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.consultations
    ADD CONSTRAINT fk_consultations_id FOREIGN KEY (id) REFERENCES public.decisions(id) ON DELETE CASCADE;


--
-- Name: inputs fk_inputs_id; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.inputs
    ADD CONSTRAINT fk_inputs_id FOREIGN KEY (id) REFERENCES public.decisions(id) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--

\unrestrict 8JMA8MivX61XPfFOrOOqexeuQA5A8qc4JYtijskIZLAfPapzvDLhWfAktnkqqJs

