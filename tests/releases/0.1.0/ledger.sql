--
-- PostgreSQL database dump
--

\restrict 3Cvq1oAlpjXWLHHecymlRGqxUiIfHRXlbadSD1sUPqGp1RCb78J9Jt4QK87zHHU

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
    label text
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
    reviewer text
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
-- Name: decisions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.decisions (
    id text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    client text NOT NULL,
    idempotency_key text,
    fingerprint text,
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
    hits_squared double precision NOT NULL
);


--
-- Name: identity; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.identity (
    model_name text NOT NULL
);


--
-- Name: inputs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.inputs (
    id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    content bytea NOT NULL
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
    revoked_at bigint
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
    cost_audit double precision NOT NULL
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
	(1, '01a2af04-56d7-7137-9dff-1c4d97afb395', 1798232627090, 'answered', 'Zoë', 'dog'),
	(2, '01a2af04-56d7-7137-9dff-1c4d97afb395', 1798232627134, 'corrected', 'Zoë', 'fox'),
	(3, '01a2af04-56f9-7242-9f81-ee4da88367af', 1798232627170, 'unanswerable', 'Zoë', NULL);


--
-- Data for Name: activity; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.activity VALUES
	(60000, 1798232580000, 'Zoë', 1, 1, 0, 1, 1),
	(3600000, 1798232400000, 'Zoë', 1, 1, 0, 1, 1),
	(0, 0, 'Zoë', 1, 1, 0, 1, 1);


--
-- Data for Name: alembic_version; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.alembic_version VALUES
	('1');


--
-- Data for Name: cases; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.cases VALUES
	(1, '01a2af04-56d7-7137-9dff-1c4d97afb395', -0.4999999701976776, 1798232626903, 1798232627090, '157fa70674432df5106fe14c070fe0fa', 1798232927053, 'Zoë'),
	(2, '01a2af04-56f9-7242-9f81-ee4da88367af', -0.4999999701976776, 1798232626937, 1798232627170, '742183d152cadd026e8deabed754c758', 1798232927153, 'Zoë'),
	(3, '01a2af04-570e-726d-8475-ba24dc1f7f19', -0.4999999701976776, 1798232626958, NULL, NULL, 0, NULL),
	(4, '01a2af04-571d-7e49-9e9d-d7d409d8893d', -0.4999999701976776, 1798232626973, NULL, NULL, 0, NULL),
	(5, '01a2af04-5751-7486-8852-fc589b3dac89', 0.06000000238418579, 1798232627025, NULL, NULL, 0, NULL);


--
-- Data for Name: decisions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.decisions VALUES
	('01a2af04-56d7-7137-9dff-1c4d97afb395', 1798232626903, 'Zoë', '0', '91416b2701c4a8650d23c31e3c8fba7f41a113e4b8ce9a303528c6f2a68b3239', 'defer', 'answered', 'gain_above_threshold', 'fox', 'expert', 1798232627134, NULL, 1, 'cat', 0.4000000059604645, 0.8999999761581421, 0.4999999701976776, 0.1, 0.1, 0.25, 2, 'queue', NULL, 'fox', 'Zoë', NULL, 0, 'cat', 0.1, 0.10000002384185791),
	('01a2af04-56f9-7242-9f81-ee4da88367af', 1798232626937, 'Zoë', '1', '4a48d61b0f05a3b141cd524e7596a505b090f982bd3599eac358ed9bc5c91625', 'defer', 'answered', 'unanswerable', 'dog', 'fallback', 1798232627170, NULL, 1, 'dog', 0.4000000059604645, 0.8999999761581421, 0.4999999701976776, 0.1, 0.1, 0.25, 2, 'queue', NULL, NULL, NULL, NULL, 0, NULL, 0, 0.5999999940395355),
	('01a2af04-570e-726d-8475-ba24dc1f7f19', 1798232626958, 'Zoë', '2', 'b0334986bbbeb0999f2d209e1f4da1c351df8bb1644d977a0909545c58bd61d9', 'defer', 'pending', 'gain_above_threshold', NULL, NULL, NULL, NULL, 1, 'fox', 0.4000000059604645, 0.8999999761581421, 0.4999999701976776, 0.1, 0.1, 0.25, 2, 'queue', NULL, NULL, NULL, NULL, 0, NULL, 0.1, 0.10000002384185791),
	('01a2af04-571d-7e49-9e9d-d7d409d8893d', 1798232626973, 'Zoë', '3', '91416b2701c4a8650d23c31e3c8fba7f41a113e4b8ce9a303528c6f2a68b3239', 'defer', 'pending', 'gain_above_threshold', NULL, NULL, NULL, NULL, 1, 'cat', 0.4000000059604645, 0.8999999761581421, 0.4999999701976776, 0.1, 0.1, 0.25, 2, 'queue', NULL, NULL, NULL, NULL, 0, NULL, 0.1, 0.10000002384185791),
	('01a2af04-572d-78d2-85fb-adfd0e629414', 1798232626989, 'Zoë', NULL, NULL, 'predict', 'answered', 'gain_below_threshold', 'cat', 'model', 1798232626989, NULL, 1, 'cat', 0.9599999785423279, 0.8999999761581421, -0.06000000238418579, 0.1, 0.1, 0.25, 2, 'queue', NULL, NULL, NULL, NULL, 0, 'cat', 0, 0.04000002145767212),
	('01a2af04-5751-7486-8852-fc589b3dac89', 1798232627025, 'Zoë', NULL, NULL, 'predict', 'answered', 'gain_below_threshold', 'cat', 'model', 1798232627025, NULL, 1, 'cat', 0.9599999785423279, 0.8999999761581421, -0.06000000238418579, 0.1, 0.1, 0.25, 3, 'queue', NULL, NULL, NULL, 'pending', 1, NULL, 0, 0.04000002145767212);


--
-- Data for Name: events; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.events VALUES
	('01a2af04-5792-7606-b4cb-0c09281fddf9', '{"type":"decision.answered","timestamp":"2026-12-25T21:03:47.090Z","data":{"id":"01a2af04-56d7-7137-9dff-1c4d97afb395","decision":"defer","status":"answered","label":"dog","answered_by":"expert","reason":"gain_above_threshold","model":{"name":"default","version":1,"label":"cat","confidence":0.4000000059604645},"expert_accuracy":0.8999999761581421,"gain":0.4999999701976776,"c0":0.1,"threshold":0.1,"policy_version":2,"expert":{"kind":"queue","name":null},"created_at":"2026-12-25T21:03:46.903Z","answered_at":"2026-12-25T21:03:47.090Z","truth":null,"cost":{"consultation":0.1,"expected_error":0.10000002384185791,"expected":0.20000002384185792,"realized":null}}}', 1, 1798232628165),
	('01a2af04-57be-7c1c-be93-35e4af0a8ec8', '{"type":"decision.corrected","timestamp":"2026-12-25T21:03:47.134Z","data":{"id":"01a2af04-56d7-7137-9dff-1c4d97afb395","decision":"defer","status":"answered","label":"fox","answered_by":"expert","reason":"gain_above_threshold","model":{"name":"default","version":1,"label":"cat","confidence":0.4000000059604645},"expert_accuracy":0.8999999761581421,"gain":0.4999999701976776,"c0":0.1,"threshold":0.1,"policy_version":2,"expert":{"kind":"queue","name":null},"created_at":"2026-12-25T21:03:46.903Z","answered_at":"2026-12-25T21:03:47.134Z","truth":null,"cost":{"consultation":0.1,"expected_error":0.10000002384185791,"expected":0.20000002384185792,"realized":null}}}', 1, 1798232628161),
	('01a2af04-57e2-7305-bdf4-c2e0e9db34cc', '{"type":"decision.fallback","timestamp":"2026-12-25T21:03:47.170Z","data":{"id":"01a2af04-56f9-7242-9f81-ee4da88367af","decision":"defer","status":"answered","label":"dog","answered_by":"fallback","reason":"unanswerable","model":{"name":"default","version":1,"label":"dog","confidence":0.4000000059604645},"expert_accuracy":0.8999999761581421,"gain":0.4999999701976776,"c0":0.1,"threshold":0.1,"policy_version":2,"expert":{"kind":"queue","name":null},"created_at":"2026-12-25T21:03:46.937Z","answered_at":"2026-12-25T21:03:47.170Z","truth":null,"cost":{"consultation":0.0,"expected_error":0.5999999940395355,"expected":0.5999999940395355,"realized":null}}}', 1, 1798232628232);


--
-- Data for Name: evidence; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.evidence VALUES
	(60000, 1798232580000, 1, 'deferred_agreed', 1, 1, 1, 0, 0),
	(3600000, 1798232400000, 1, 'deferred_agreed', 1, 1, 1, 0, 0),
	(0, 0, 1, 'deferred_agreed', 1, 1, 1, 0, 0),
	(60000, 1798232580000, 1, 'deferred_model_right', 1, 1, 1, 1, 1),
	(3600000, 1798232400000, 1, 'deferred_model_right', 1, 1, 1, 1, 1),
	(0, 0, 1, 'deferred_model_right', 1, 1, 1, 1, 1),
	(60000, 1798232580000, 1, 'deferred_expert_right', 1, 1, 1, 0, 0),
	(3600000, 1798232400000, 1, 'deferred_expert_right', 1, 1, 1, 0, 0),
	(0, 0, 1, 'deferred_expert_right', 1, 1, 1, 0, 0),
	(60000, 1798232580000, 1, 'deferred_final_right', 1, 1, 1, 0, 0),
	(3600000, 1798232400000, 1, 'deferred_final_right', 1, 1, 1, 0, 0),
	(0, 0, 1, 'deferred_final_right', 1, 1, 1, 0, 0),
	(60000, 1798232580000, 1, 'answered_model_right', 1, 1, 1, 1, 1),
	(3600000, 1798232400000, 1, 'answered_model_right', 1, 1, 1, 1, 1),
	(0, 0, 1, 'answered_model_right', 1, 1, 1, 1, 1);


--
-- Data for Name: identity; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.identity VALUES
	('default');


--
-- Data for Name: inputs; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.inputs VALUES
	('01a2af04-56d7-7137-9dff-1c4d97afb395', 'image', '\x89504e470d0a1a0a0000000d4948445200000004000000040802000000269309290000001249444154789c634c79c800074c0c0cc4700040e2014db85deab50000000049454e44ae426082'),
	('01a2af04-56f9-7242-9f81-ee4da88367af', 'image', '\x89504e470d0a1a0a0000000d4948445200000004000000040802000000269309290000001449444154789c634c79c8c800034c0c48003707004113014ef41e9b070000000049454e44ae426082'),
	('01a2af04-570e-726d-8475-ba24dc1f7f19', 'image', '\x89504e470d0a1a0a0000000d4948445200000004000000040802000000269309290000001249444154789c634c79c8c4000308165e0e004144014fec355ec30000000049454e44ae426082'),
	('01a2af04-571d-7e49-9e9d-d7d409d8893d', 'image', '\x89504e470d0a1a0a0000000d4948445200000004000000040802000000269309290000001249444154789c634c79c800074c0c0cc4700040e2014db85deab50000000049454e44ae426082'),
	('01a2af04-5751-7486-8852-fc589b3dac89', 'image', '\x89504e470d0a1a0a0000000d4948445200000004000000040802000000269309290000001349444154789c63fcf090010e98181888e100005cc601d96dd304b80000000049454e44ae426082');


--
-- Data for Name: keys; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.keys VALUES
	('8f1e7bc3', '875ac6de3603f9b15daee23337bafa39041c99faa0eed173a7e37f20c399cc39', 'Zoë', 'admin', 1798232626322, NULL);


--
-- Data for Name: policies; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.policies VALUES
	(1, 1798232626074, 'bundle default@1', '{"c0":0.1,"price":0.0,"max_deferral_rate":null,"max_consultations":null,"audit_rate":0.0}'),
	(2, 1798232626854, 'Zoë', '{"c0":0.1,"price":0.25,"max_deferral_rate":null,"max_consultations":{"count":1000,"per":"month","pace":"none"},"audit_rate":0.0}'),
	(3, 1798232627006, 'Zoë', '{"c0":0.1,"price":0.25,"max_deferral_rate":null,"max_consultations":{"count":1000,"per":"month","pace":"none"},"audit_rate":1.0}'),
	(4, 1798232627037, 'Zoë', '{"c0":0.1,"price":0.25,"max_deferral_rate":null,"max_consultations":{"count":1000,"per":"month","pace":"none"},"audit_rate":0.0}');


--
-- Data for Name: totals; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.totals VALUES
	(60000, 1798232580000, 1, 6, 4, 2, 1, 3, 4, 0.75, 0.20000000000000004, 0.20000004768371582, 1, 0, 0.25, 0.1, 0.7800000607967377, 0),
	(3600000, 1798232400000, 1, 6, 4, 2, 1, 3, 4, 0.75, 0.20000000000000004, 0.20000004768371582, 1, 0, 0.25, 0.1, 0.7800000607967377, 0),
	(0, 0, 1, 6, 4, 2, 1, 3, 4, 0.75, 0.20000000000000004, 0.20000004768371582, 1, 0, 0.25, 0.1, 0.7800000607967377, 0);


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
    ADD CONSTRAINT pk_evidence PRIMARY KEY (span, start, model_version, finding);


--
-- Name: identity pk_identity; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.identity
    ADD CONSTRAINT pk_identity PRIMARY KEY (model_name);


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
-- Name: policies pk_policies; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.policies
    ADD CONSTRAINT pk_policies PRIMARY KEY (version);


--
-- Name: totals pk_totals; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.totals
    ADD CONSTRAINT pk_totals PRIMARY KEY (span, start, model_version);


--
-- Name: cases uq_cases_id; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.cases
    ADD CONSTRAINT uq_cases_id UNIQUE (id);


--
-- Name: ix_actions_case; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_actions_case ON public.actions USING btree (id);


--
-- Name: ix_actions_one_ending; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX ix_actions_one_ending ON public.actions USING btree (id) WHERE (action = ANY (ARRAY['answered'::text, 'unanswerable'::text, 'expired'::text]));


--
-- Name: ix_actions_skips; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_actions_skips ON public.actions USING btree (reviewer, id) WHERE (action = 'skipped'::text);


--
-- Name: ix_cases_gain; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_cases_gain ON public.cases USING btree (minus_gain, number) WHERE (closed_at IS NULL);


--
-- Name: ix_cases_oldest; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_cases_oldest ON public.cases USING btree (number) WHERE (closed_at IS NULL);


--
-- Name: ix_cases_taken; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_cases_taken ON public.cases USING btree (lease_expires_at) WHERE ((closed_at IS NULL) AND (lease IS NOT NULL));


--
-- Name: ix_decisions_deadline; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ix_decisions_deadline ON public.decisions USING btree (deadline) WHERE (deadline IS NOT NULL);


--
-- Name: ix_decisions_retry; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX ix_decisions_retry ON public.decisions USING btree (client, idempotency_key) WHERE (idempotency_key IS NOT NULL);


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
-- Name: inputs fk_inputs_id; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.inputs
    ADD CONSTRAINT fk_inputs_id FOREIGN KEY (id) REFERENCES public.decisions(id) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--

\unrestrict 3Cvq1oAlpjXWLHHecymlRGqxUiIfHRXlbadSD1sUPqGp1RCb78J9Jt4QK87zHHU

