\set patient 1 + int(59999 * pow(random(0, 999999) / 1000000.0, 1.5))
SELECT last_change('patient', :patient);
