-- A college, model-written. It judges the estimates, so fit no constant to it.
CREATE TABLE course (id int PRIMARY KEY, title text NOT NULL, faculty varchar(16) NOT NULL, credits smallint NOT NULL, syllabus text);
CREATE TABLE student (id bigint PRIMARY KEY, login text NOT NULL, intake int NOT NULL, campus text NOT NULL, biography text NOT NULL);
CREATE TABLE room (id int PRIMARY KEY, building varchar(12) NOT NULL, seats int NOT NULL, equipment text NOT NULL);
CREATE TABLE book (id bigint PRIMARY KEY, isbn char(13) NOT NULL, shelf text NOT NULL, blurb text NOT NULL);
CREATE TABLE grade (id bigint PRIMARY KEY, student_id bigint NOT NULL REFERENCES student, points numeric(4, 1) NOT NULL, given_on date NOT NULL, remark text);
CREATE TABLE enrolment (id bigint PRIMARY KEY, course_id int NOT NULL REFERENCES course, receipt text NOT NULL, fee int NOT NULL, paid_at timestamptz);
CREATE TABLE booking (id int PRIMARY KEY, room_id int NOT NULL REFERENCES room, minutes int NOT NULL, starts timestamp NOT NULL, purpose text NOT NULL);
CREATE TABLE loan (id bigint PRIMARY KEY, book_id bigint NOT NULL REFERENCES book, card bigint NOT NULL, days int NOT NULL, desk varchar(20) NOT NULL);
CREATE TABLE thesis (id int PRIMARY KEY, draft text NOT NULL);
CREATE TABLE notebook (id int PRIMARY KEY, cells jsonb NOT NULL);
CREATE TABLE transcript (id int PRIMARY KEY, captions text NOT NULL);
CREATE TABLE quiz (id int PRIMARY KEY, taken date NOT NULL, attempt json NOT NULL);
CREATE TABLE survey (id bigint PRIMARY KEY, answers json NOT NULL);
CREATE TABLE admission (id int PRIMARY KEY, file jsonb NOT NULL);
SELECT setseed(0.7);
CREATE FUNCTION pg_temp.words(n int) RETURNS text LANGUAGE sql AS $$
  SELECT string_agg((ARRAY['theory', 'of', 'applied', 'methods', 'results', 'show', 'a', 'sample', 'in', 'modern', 'history', 'lemma', 'figure', 'and', 'the', 'model'])
      [1 + floor(random() * 16)] || CASE WHEN random() < 0.1 THEN ' ' || floor(random() * 2030) ELSE '' END, ' ') FROM generate_series(1, n) $$;
INSERT INTO course SELECT n, initcap(pg_temp.words(4)), (ARRAY['Law', 'Medicine', 'Arts', 'Engineering', 'Science'])[1 + n % 5], 5 * (1 + n % 4), pg_temp.words(60)
FROM generate_series(1, 4000) n;
INSERT INTO student SELECT n, 's' || n * 17, 2015 + n % 12, (ARRAY['North', 'Harbour', 'Old Town'])[1 + n % 3], pg_temp.words(14) FROM generate_series(1, 35000) n;
INSERT INTO room SELECT n, 'Block ' || n % 25, 10 + n % 200, pg_temp.words(20) FROM generate_series(1, 1500) n;
INSERT INTO book SELECT n, lpad((n * 7919)::text, 13, '9'), 'S' || n % 40, pg_temp.words(25) FROM generate_series(1, 45000) n;
INSERT INTO grade SELECT n, 1 + floor(random() * 35000), random() * 100, date '2024-01-01' + n / 300, CASE WHEN random() < 0.1 THEN pg_temp.words(8) END
FROM generate_series(1, 140000) n;
INSERT INTO enrolment SELECT n, 1 + floor(4000 * power(random(), 2)), 'R-' || n * 11, 100 + random() * 900, CASE WHEN random() < 0.9 THEN timestamptz '2024-09-01' + n * interval '3 minutes' END
FROM generate_series(1, 95000) n;
INSERT INTO booking SELECT n, 1 + floor(random() * 1500), 30 * (1 + n % 6), timestamp '2024-01-01' + n * interval '9 minutes', pg_temp.words(2 + n % 7) FROM generate_series(1, 70000) n;
INSERT INTO loan SELECT n, 1 + floor(45000 * power(random(), 1.3)), 1 + floor(random() * 30000), 1 + random() * 40, (ARRAY['main', 'science library', 'self-service'])[1 + n % 3]
FROM generate_series(1, 130000) n;
INSERT INTO thesis SELECT n, pg_temp.words(25000 + n * 100) FROM generate_series(1, 60) n;
INSERT INTO notebook SELECT n, jsonb_build_object('saved', 0, 'cells',
    (SELECT jsonb_agg(jsonb_build_object('kind', 'code', 'source', pg_temp.words(20 + c % 30))) FROM generate_series(1, 700 + n) c)) FROM generate_series(1, 60) n;
INSERT INTO transcript SELECT n, (SELECT string_agg(c * 4 || ' --> ' || c * 4 + 3 || ' ' || pg_temp.words(6 + c % 5), E'\n') FROM generate_series(1, 1800 + 10 * n) c)
FROM generate_series(1, 60) n;
INSERT INTO quiz SELECT n, date '2025-01-01' + n % 200, json_build_object('subject', (ARRAY['mathematics', 'economics', 'philosophy'])[1 + n % 3], 'score', floor(random() * 100),
    'given', pg_temp.words(15 + (random() * 30)::int)) FROM generate_series(1, 30000) n;
INSERT INTO survey SELECT n, json_build_object('rating', 1 + floor(random() * 10), 'term', 'autumn ' || 2020 + n % 6, 'comment', pg_temp.words(30 + (random() * 90)::int))
FROM generate_series(1, 16000) n;
INSERT INTO admission SELECT n, jsonb_build_object('average', round((random() * 10)::numeric, 2), 'programme', 'programme ' || n % 30, 'letter', pg_temp.words(1200 + (random() * 800)::int))
FROM generate_series(1, 3000) n;
-- workload: the calls, and a statement in which the call's number takes the place of %s
30 SELECT s.campus, avg(g.points) FROM grade g JOIN student s ON s.id = g.student_id GROUP BY s.campus
30 SELECT c.faculty, sum(e.fee) FROM enrolment e JOIN course c ON c.id = e.course_id GROUP BY c.faculty
30 SELECT building, sum(minutes) FROM booking JOIN room ON room.id = booking.room_id GROUP BY building ORDER BY 2 DESC
30 SELECT b.shelf, count(*), max(l.days) FROM loan l JOIN book b ON b.id = l.book_id GROUP BY b.shelf
20 SELECT count(*) FROM grade g JOIN student s ON s.id = g.student_id WHERE g.points > %s
20 SELECT sum(l.days) FROM loan l LEFT JOIN book b ON b.id = l.book_id JOIN book o ON o.id = l.book_id WHERE l.days > %s
60 SELECT fee, paid_at FROM enrolment WHERE receipt = 'R-%s'
60 SELECT points, given_on FROM grade WHERE student_id = %s
40 SELECT id, days FROM loan WHERE card = %s
60 SELECT campus FROM student WHERE login = 's%s'
40 SELECT id, purpose FROM booking WHERE room_id = %s ORDER BY starts DESC LIMIT 5
20 UPDATE enrolment SET paid_at = now() WHERE id = %s
60 UPDATE thesis SET draft = draft || ' See the appendix.' WHERE id = %s
60 UPDATE notebook SET cells = jsonb_set(cells, '{saved}', '1') WHERE id = %s
60 UPDATE transcript SET captions = captions || ' (applause)' WHERE id = %s
15 SELECT attempt ->> 'subject', avg((attempt ->> 'score')::int) FROM quiz GROUP BY 1
15 SELECT answers ->> 'term', avg((answers ->> 'rating')::int) FROM survey GROUP BY 1
15 SELECT file ->> 'programme', max((file ->> 'average')::numeric) FROM admission GROUP BY 1
