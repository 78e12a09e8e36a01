CREATE TABLE customer (id int PRIMARY KEY, email text NOT NULL, country text NOT NULL);

CREATE TABLE purchase (
    id int PRIMARY KEY,
    customer_id int REFERENCES customer, -- NULL for a guest
    status text NOT NULL,
    placed_on date NOT NULL,
    cents int NOT NULL
);
