-- expect: regression last_change
-- blocks: none
CREATE OR REPLACE FUNCTION last_change(kind text, object int) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT max(at) FROM care_audit WHERE model = kind AND object_id <> object);
END $$;
